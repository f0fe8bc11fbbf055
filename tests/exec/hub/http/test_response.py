"""The framing of buffered responses, read from a raw socket."""

import socket

import pytest


@pytest.mark.parametrize(
    ("version", "header", "expected_headers"),
    [
        ("1.1", "", []),
        ("1.0", "Connection: keep-alive\r\n", ["Connection: keep-alive"]),
    ],
)
def test_connection_persists_until_the_client_closes_it(
    start_hub, version, header, expected_headers
):
    requests = (
        f"HEAD /health HTTP/{version}\r\nHost: hub\r\n{header}\r\nGET /health HTTP/1.0\r\n\r\n"
    )
    with socket.create_connection(("127.0.0.1", start_hub().port), timeout=60) as connection:
        connection.sendall(requests.encode())
        with connection.makefile("rb") as stream:
            *heads, body = stream.read().decode().split("\r\n\r\n")
    assert body == '{"ok":true,"agents":0}'
    for head, expected in zip(heads, (expected_headers, ["Connection: close"]), strict=True):
        lines = head.split("\r\n")
        assert lines[0] == "HTTP/1.1 200 OK" and f"Content-Length: {len(body)}" in lines
        assert [line for line in lines if line.startswith("Connection")] == expected
