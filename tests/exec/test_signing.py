import pytest
from hypothesis import given
from hypothesis import strategies as st

from kxm_compile.base.errors import UsageError
from kxm_exec.signing import Scope, SignatureError, sign, sign_body, verify_body, verify_request

SECRET = "0123456789abcdef"
NOW_MS = 1_700_000_000_000
START, SIGNAL = Scope("wf"), Scope("wf", "run_1", "ci")


def capture_error(verify_function, *arguments):
    with pytest.raises(SignatureError) as caught:
        verify_function(*arguments)
    return caught.value.status, caught.value.code


@pytest.mark.parametrize(
    ("scope", "digest"),
    [
        (START, "72f6d1eb6a3b621c06fd5a4a5b8cfba0bef0043eaafc21047b1e859941a4d2b3"),
        (SIGNAL, "edd6770e34c0b0fa12549db48b6e0a99c5df86467a0dc6d052c5198a93c871a7"),
    ],
)
def test_known_vectors(scope, digest):
    assert sign(SECRET, scope, "d-1", b"{}", NOW_MS) == {
        "x-kxm-signature": f"sha256={digest}",
        "x-kxm-timestamp": "1700000000",
        "x-kxm-delivery-id": "d-1",
    }


@given(st.text(min_size=1), st.text("abé😀/ ", min_size=1), st.binary())
def test_signed_request_verifies(secret, definition, body):
    headers = sign(secret, Scope(definition), " d-1 ", body)
    assert verify_request(secret, Scope(definition), headers, body) == "d-1"


@pytest.mark.parametrize(
    "scope", [START, Scope("x", "run_1", "ci"), Scope("wf", "x", "ci"), Scope("wf", "run_1", "x")]
)
def test_signature_is_bound_to_its_scope(scope):
    headers = sign(SECRET, SIGNAL, "d-1", b"{}", NOW_MS)
    _, code = capture_error(verify_request, SECRET, scope, headers, b"{}", NOW_MS)
    assert code == "webhook_signature_invalid"


def test_errors_are_reported_in_contract_order():
    valid_headers = sign(SECRET, START, "d-1", b"{}", NOW_MS)
    headers, expired_time = {}, NOW_MS + 301_000
    for change, expected in [
        ({}, (401, "webhook_signature_missing")),
        ({"x-kxm-signature": "sha1=00"}, (401, "webhook_signature_unsupported")),
        ({"x-kxm-signature": "sha256=é\udcff"}, (401, "webhook_timestamp_invalid")),
        ({"x-kxm-timestamp": "1" * 13}, (401, "webhook_timestamp_invalid")),
        ({"x-kxm-timestamp": "\u0661\u0667"}, (401, "webhook_timestamp_invalid")),
        ({"x-kxm-timestamp": "1700000000"}, (400, "protocol_error")),
        ({"x-kxm-delivery-id": "d" * 129}, (400, "protocol_error")),
        ({"x-kxm-delivery-id": "d-1"}, (401, "webhook_signature_invalid")),
        (valid_headers | {"x-kxm-delivery-id": "d-2"}, (401, "webhook_signature_invalid")),
        (valid_headers | {"x-kxm-timestamp": "1700000301"}, (401, "webhook_signature_invalid")),
        (valid_headers, (401, "webhook_timestamp_expired")),
    ]:
        headers |= change
        assert (
            capture_error(verify_request, SECRET, START, headers, b"{}", expired_time) == expected
        )


@pytest.mark.parametrize("skew_ms", [-300_000, 300_000])
def test_clock_skew_limit_is_inclusive(skew_ms):
    headers = sign(SECRET, START, "d-1", b"", NOW_MS)
    assert verify_request(SECRET, START, headers, b"", NOW_MS + skew_ms) == "d-1"


def test_line_break_cannot_move_text_between_fields():
    headers = sign(SECRET, SIGNAL, "d-1", b"x\n{}", NOW_MS)
    shifted_scope = Scope("wf", "run_1", "ci\nx")
    _, code = capture_error(verify_request, SECRET, shifted_scope, headers, b"{}", NOW_MS)
    assert code == "webhook_signature_invalid"
    with pytest.raises(UsageError):
        sign(SECRET, shifted_scope, "d-1", b"{}")


def test_body_signature_covers_exact_bytes():
    body = '{ "title":"café 😀" }\n'.encode()
    signature = sign_body(SECRET, body)
    verify_body(SECRET, signature, body)
    assert (
        capture_error(verify_body, SECRET, signature, body.strip())[1]
        == "webhook_signature_invalid"
    )
    uppercase_signature = "sha256=" + signature[7:].upper()
    assert (
        capture_error(verify_body, SECRET, uppercase_signature, body)[1]
        == "webhook_signature_invalid"
    )
    assert capture_error(verify_body, SECRET, None, body)[1] == "webhook_signature_missing"
