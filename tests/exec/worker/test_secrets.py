"""Which values a worker masks and withholds from its harness."""

import pytest

from kxm_exec.worker.secrets import SecretFilter


def test_token_that_is_ordinary_word_is_withheld_only_by_name(monkeypatch):
    monkeypatch.setenv("KXM_AUTH_TOKEN", "development")
    monkeypatch.setenv("NODE_ENV", "development")
    secrets = SecretFilter("development", print)
    environment = secrets.build_environment({})
    assert environment["NODE_ENV"] == "development"
    assert "KXM_AUTH_TOKEN" not in environment
    assert secrets.mask_text("Fix the development build.") == "Fix the development build."


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("KXM_SIGNAL_KEY", "github-pr-42-checks"),
        ("KXM_IDEMPOTENCY_KEY", "github-pr-42-checks"),
        ("KXM_AGENT_KEY", "[redacted]"),
        ("KXM_SECRET_SIGNAL_KEY", "[redacted]"),
    ],
)
def test_only_credentials_are_masked(monkeypatch, name, expected):
    monkeypatch.setenv(name, "github-pr-42-checks")
    assert SecretFilter(None, print).mask_text("github-pr-42-checks") == expected


def test_variable_containing_secret_is_withheld_and_logged_once(monkeypatch):
    monkeypatch.setenv("HOOK", "hook-secret-1")
    monkeypatch.setenv("CALLBACK_URL", "https://ci.example/?secret=hook-secret-1")
    log_lines = []
    secrets = SecretFilter(None, log_lines.append)
    secrets.add_names(["HOOK"])
    for _ in range(2):
        assert secrets.build_environment({}).keys().isdisjoint({"HOOK", "CALLBACK_URL"})
    assert log_lines == ["withholding CALLBACK_URL from the harness: its value contains a secret"]
