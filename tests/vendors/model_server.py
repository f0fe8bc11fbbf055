"""A scripted mock of the model providers, which is also a proxy that refuses every tunnel."""

import json
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.vendors import anthropic_format, openai_format
from tests.vendors.responses import Disconnect, Hang, HttpError, Text

_WIRE_FORMATS = {"messages": anthropic_format, "responses": openai_format}


@dataclass
class ModelRequest:
    path: str
    headers: Message
    text: str
    """The JSON body."""
    model: str


class ModelServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.stop_event = threading.Event()
        self._scripts = {}
        self._lock = threading.Lock()

    def set_script(self, *responses, model=None):
        """Answer the requests for `model`, or for any other model, with `responses` in order.

        The last one repeats. A callable is called with the `ModelRequest`, and returns a response.
        """
        self._scripts[model] = list(responses)

    def take_response(self, request):
        """Record `request`, and return its number and the next response of its script."""
        with self._lock:
            self.requests.append(request)
            script = self._scripts.get(request.model) or self._scripts[None]
            response = script.pop(0) if len(script) > 1 else script[0]
            return len(self.requests), response(request) if callable(response) else response


class _RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_CONNECT(self):
        self._send_json(403, {})

    def do_GET(self):
        # After a 426, Codex uses HTTP instead of a WebSocket.
        self._send_json(426 if "upgrade" in self.headers else 404, {})

    def do_POST(self):
        text = self.rfile.read(int(self.headers["content-length"])).decode()
        path = self.path.partition("?")[0]
        wire_format = _WIRE_FORMATS.get(path.rpartition("/")[2])
        if not wire_format:
            self._send_json(404, {})
            return
        request = ModelRequest(path, self.headers, text, json.loads(text)["model"])
        response_id, response = self.server.take_response(request)
        match response:
            case HttpError(failure_class):
                self._send_json(*wire_format.build_error(failure_class))
            case Hang():
                self.server.stop_event.wait()
            case Disconnect():
                events = wire_format.build_events(Text("Half of"), request, response_id)
                self._send_events(events[: len(events) // 2], missing_byte_count=1)
            case _:
                self._send_events(wire_format.build_events(response, request, response_id))

    def _send_json(self, status, data):
        self._send_body(status, "application/json", json.dumps(data))

    def _send_events(self, events, missing_byte_count=0):
        text = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
        self._send_body(200, "text/event-stream", text, missing_byte_count)

    def _send_body(self, status, content_type, text, missing_byte_count=0):
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("content-type", content_type)
            self.send_header("content-length", len(text) + missing_byte_count)
            self.send_header("connection", "close")
            self.end_headers()
            self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@contextmanager
def start_model_server():
    with ModelServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.stop_event.set()
            server.shutdown()
