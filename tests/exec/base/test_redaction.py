import pytest

from kxm_exec.base.redaction import find_secret_values, redact_data, redact_text

HASH = "ab" * 32


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("use sk-abcd1234 now", "use [redacted] now"),
        ("ghp_" + "a" * 20, "[redacted]"),
        ("(github_pat_" + "a_1" * 9 + ")", "([redacted])"),
        ('"one\\nsk-abcd1234"', '"one\\n[redacted]"'),
        ("xoxb-12345-67890", "[redacted]"),
        ("ya29.a0-made.up-value", "[redacted]"),
        ("Authorization: Bearer abc.def", "Authorization: [redacted]"),
        ('{"access_token": "abc", "n": 1}', '{"access_token": [redacted], "n": 1}'),
        ("KXM_AUTH_TOKEN=abc kxm", "KXM_AUTH_TOKEN=[redacted] kxm"),
        ("KXM_SECRET_DB='two words' x", "KXM_SECRET_DB=[redacted] x"),
        ("GH_TOKEN=a GITHUB_TOKEN=b", "GH_TOKEN=[redacted] GITHUB_TOKEN=[redacted]"),
        (f"sha256={HASH}.", "sha256=[redacted]."),
    ],
)
def test_credentials_are_masked(text, expected):
    assert redact_text(text) == expected
    assert redact_text(expected) == expected


@pytest.mark.parametrize(
    "text",
    [
        "task-management-board",
        "sk-short",
        "the bearer token",
        "KXM_PORT=7331",
        "a" * 40,
        "a" * 65,
        "run_" + "a" * 32,
    ],
)
def test_ordinary_text_is_unchanged(text):
    assert redact_text(text) == text


def test_redact_data_preserves_structure_and_audit_hashes():
    data = {"sha256": HASH, "payloadHash": HASH, "list": [1, None, "my hunter2hunter2"]}
    assert redact_data(data, ["hunter2hunter2", "payloadHash"]) == {
        "sha256": HASH,
        "payloadHash": "[redacted]",
        "list": [1, None, "my [redacted]"],
    }


def test_hash_used_as_id_is_not_redacted():
    ids = dict.fromkeys(["deliveryId", "correlationId", "idempotencyKey"], HASH)
    assert redact_data(ids) == ids


def test_secret_values_are_found_by_variable_name():
    tokens = '{"product": "project-token"}'
    environment = {
        "DB_PASSWORD": " correct horse\n",
        "EMPTY_KEY": "",
        "USE_KEY": "1",
        "KEYBOARD": "international",
        "KXM_PROJECT_TOKENS": tokens,
    }
    assert set(find_secret_values(environment)) == {tokens, "correct horse", "project-token"}


@pytest.mark.parametrize("unit", ["KXM_", "KXM_KEY", "a", "sk-a ", "bearer", " ", "id_token "])
def test_megabyte_of_near_matches_is_unchanged(unit):
    text = unit * (1_000_000 // len(unit))
    assert redact_text(text) == text
