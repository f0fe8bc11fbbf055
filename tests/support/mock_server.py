"""A loopback HTTP server with scripted responses, and a fake clock."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer


@contextmanager
def start_mock_server(build_response):
    """Yield a server whose `requests` list records each `(path, headers, body)`.

    `build_response(path)` returns `(status, body, headers)`, or None to close the connection.
    """

    class Handler(BaseHTTPRequestHandler):
        def handle_request(self):
            request_body = self.rfile.read(int(self.headers.get("content-length", 0)))
            server.requests.append((self.path, self.headers, request_body))
            if response := build_response(self.path):
                status, body, headers = response
                self.send_response(status)
                for name, value in headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

        do_GET = do_POST = handle_request

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class ScriptedClock:
    """A clock whose `sleep` advances the time instantly and calls the next callback in `events`."""

    def __init__(self):
        self.time, self.sleeps, self.events = 1_700_000_000, [], []

    def now(self):
        return self.time

    def sleep(self, seconds):
        self.sleeps.append(seconds)
        self.time += seconds
        if self.events:
            self.events.pop(0)()
