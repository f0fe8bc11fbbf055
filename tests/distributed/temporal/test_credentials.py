"""Temporal's environment variables for TLS and the API key, through a TLS-terminating proxy."""

import asyncio
import ssl
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from kxm_exec.runtime.temporal.connection import get_event_loop
from tests.support import build_step
from tests.support.clusters import run_coroutine, start_worker_process
from tests.support.projects import TO_TERMINAL

SERVER_NAME = "temporal.example.test"
API_KEY = "XZXXZZXXXZZZ"
# HTTP/2's Huffman code (RFC 7541) has 5 bytes for `Bearer `, and 1 byte for `X` and for `Z`.
ENCODED_AUTHORIZATION = bytes.fromhex("ba51d85b14" + API_KEY.replace("X", "fc").replace("Z", "fd"))


def write_certificate(directory, name):
    """Return the paths of a new self-signed certificate for `name`, and of its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=1))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), critical=False)
        .sign(key, hashes.SHA256())
    )
    certificate_path, key_path = directory / f"{name}.pem", directory / f"{name}.key"
    pem = serialization.Encoding.PEM
    certificate_path.write_bytes(certificate.public_bytes(pem))
    key_path.write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return certificate_path, key_path


async def forward_stream(reader, writer, forwarded_bytes):
    with suppress(OSError):
        while chunk := await reader.read(65536):
            forwarded_bytes += chunk
            writer.write(chunk)
    writer.close()


@pytest.fixture
def requests_by_connection(temporal_variables, temporal_server, tmp_path, monkeypatch):
    """Directs clients to a proxy that requires their certificate. Has their decrypted bytes."""
    server_certificate, server_key = write_certificate(tmp_path, SERVER_NAME)
    client_certificate, client_key = write_certificate(tmp_path, "client")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(server_certificate, server_key)
    context.load_verify_locations(client_certificate)
    context.verify_mode = ssl.CERT_REQUIRED
    context.set_alpn_protocols(["h2"])
    requests, connections = [], set()

    async def forward_connection(client_reader, client_writer):
        connections.add(asyncio.current_task())
        requests.append(request_bytes := bytearray())
        reader, writer = await asyncio.open_connection(*temporal_server.address.split(":"))
        await asyncio.gather(
            forward_stream(client_reader, writer, request_bytes),
            forward_stream(reader, client_writer, bytearray()),
        )

    proxy = run_coroutine(asyncio.start_server(forward_connection, "127.0.0.1", 0, ssl=context))
    variables = {
        "TEMPORAL_ADDRESS": f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}",
        "TEMPORAL_API_KEY": API_KEY,
        "TEMPORAL_TLS_SERVER_NAME": SERVER_NAME,
        "TEMPORAL_TLS_SERVER_CA_CERT_PATH": server_certificate,
        "TEMPORAL_TLS_CLIENT_CERT_PATH": client_certificate,
        "TEMPORAL_TLS_CLIENT_KEY_PATH": client_key,
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    yield requests
    get_event_loop().call_soon_threadsafe(proxy.close)


def test_client_and_worker_use_mutual_tls_and_the_api_key(
    project_without_worker, requests_by_connection
):
    project = project_without_worker.write_workflow(build_step("work", TO_TERMINAL))
    with start_worker_process(project, "worker"):
        assert project.run_json("run")["run"]["status"] == "completed"
    assert len(requests_by_connection) >= 2
    assert all(ENCODED_AUTHORIZATION in data for data in requests_by_connection)


def test_untrusted_server_receives_no_api_key(
    project_without_worker, requests_by_connection, tmp_path, monkeypatch
):
    project = project_without_worker.write_workflow(build_step("work", TO_TERMINAL))
    other_certificate, _ = write_certificate(tmp_path, "other")
    monkeypatch.setenv("TEMPORAL_TLS_SERVER_CA_CERT_PATH", str(other_certificate))
    error = project.run_json("run", exit_code=1)
    assert error["error"] == "temporal_unavailable"
    assert "certificate" in error["detail"].lower()
    assert API_KEY not in error["detail"]
    assert requests_by_connection == []


def test_unreadable_certificate_is_reported(project_without_worker, tmp_path, monkeypatch):
    project = project_without_worker.write_workflow(build_step("work", TO_TERMINAL))
    monkeypatch.setenv("TEMPORAL_TLS_SERVER_CA_CERT_PATH", str(tmp_path / "missing.pem"))
    error = project.run_json("run", exit_code=1)
    assert "missing.pem" in error["detail"]
