"""A webhook load generator. It shares the CPU with the server, so requests are prebuilt."""

import asyncio
import json
import time
from itertools import cycle

import orjson
import uvloop

from kxm_exec.signing import sign_body
from tests.benchmarks.hub_payload import build_payload
from tests.support import EXAMPLES
from tests.support.hubs import START_SECRET

CONNECTION_COUNT = 32
TIMEOUT_SECONDS = 300
(DEFINITION,) = json.loads((EXAMPLES / "webhook-workflows/jira-development.json").read_bytes())
"""It has a `subject`, a compound `filter` and a `cancelOn` with another."""


def build_requests(numbers):
    """Return raw HTTP requests in Jira's format, each with a unique body and pseudorandom id."""
    requests = []
    for number in numbers:
        body = orjson.dumps(build_payload(number))
        signature = sign_body(START_SECRET, body)
        head = (
            f"POST /v1/webhooks/{DEFINITION['id']} HTTP/1.1\r\nHost: 127.0.0.1\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n"
            f"X-Hub-Signature-256: {signature}\r\n"
            f"X-Atlassian-Webhook-Identifier: {signature[-36:]}\r\n\r\n"
        )
        requests.append(head.encode() + body)
    return requests


def measure_request_rate(ports, requests, expected_status):
    """Send `requests` to loopback `ports`, without pipelining, and return requests per second."""

    async def send_requests():
        loop, pending_requests = asyncio.get_running_loop(), iter(requests)
        senders = [
            _RequestSender(pending_requests, expected_status, loop.create_future())
            for _ in range(CONNECTION_COUNT)
        ]
        start_time = time.perf_counter()
        for sender, port in zip(senders, cycle(ports)):
            await loop.create_connection(lambda sender=sender: sender, "127.0.0.1", port)
        all_closed = asyncio.gather(*(sender.closed for sender in senders))
        errors = await asyncio.wait_for(all_closed, TIMEOUT_SECONDS)
        assert not any(errors), errors
        return len(requests) / (time.perf_counter() - start_time)

    return uvloop.run(send_requests())


class _RequestSender(asyncio.Protocol):
    """One connection. The future `closed` resolves to its error, or to None on success."""

    def __init__(self, pending_requests, expected_status, closed):
        self._pending_requests, self._buffer = pending_requests, b""
        self._expected_prefix = f"HTTP/1.1 {expected_status} ".encode()
        self._error = "the server closed the connection"
        self.closed = closed

    def connection_made(self, transport):
        self._transport = transport
        self._send_next_request()

    def data_received(self, data):
        self._buffer += data
        head, separator, body = self._buffer.partition(b"\r\n\r\n")
        if not separator:
            return
        content_length = int(head.partition(b"Content-Length: ")[2].split(None, 1)[0])
        if len(body) < content_length:
            return
        if head.startswith(self._expected_prefix):
            self._buffer = b""
            self._send_next_request()
        else:
            self._close_connection(self._buffer)

    def connection_lost(self, _):
        self.closed.set_result(self._error)

    def _send_next_request(self):
        if request := next(self._pending_requests, None):
            self._transport.write(request)
        else:
            self._close_connection(None)

    def _close_connection(self, error):
        self._error = error
        self._transport.close()
