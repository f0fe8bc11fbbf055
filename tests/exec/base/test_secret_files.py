"""Every reader of a hub secret sees the files in `KXM_SECRETS_DIR`."""

import json

import pytest

from kxm_compile.base.errors import UsageError
from kxm_exec.base.secret_files import add_secret_files
from kxm_exec.client.secrets import find_start_secret
from tests.support import build_hub_definition, build_stage, run_kxm, write_files

SECRET = "the-secret-in-the-file=="


def test_sender_signs_with_the_secret_that_the_hub_reads(tmp_path):
    (tmp_path / "START").write_text(f"\ufeff{SECRET}\r\n", encoding="utf-8")
    definition = build_hub_definition(build_stage("a"), id="flow", secretEnv="START")
    environment = {
        "KXM_WEBHOOK_WORKFLOWS": json.dumps([definition]),
        "KXM_SECRETS_DIR": str(tmp_path),
        "START": "the-secret-before-the-rotation",
    }
    assert find_start_secret("flow", environment) == SECRET


@pytest.mark.parametrize("prefix", ["START=", "export START=", "# For Jira\nSTART = "])
def test_assignment_is_rejected_without_printing_the_secret(tmp_path, prefix):
    (tmp_path / "START").write_text(prefix + SECRET, encoding="utf-8")
    with pytest.raises(UsageError, match="only the secret, without `START=`") as error:
        add_secret_files({"KXM_SECRETS_DIR": str(tmp_path)})
    assert SECRET not in str(error.value)


def test_validation_reads_the_secret_files(tmp_path, monkeypatch):
    definition = build_hub_definition(build_stage("a"), secretEnv="START")
    write_files(tmp_path, {"hub.json": [definition], "secrets/START": SECRET})
    assert run_kxm("gate", "validate", "--file", tmp_path / "hub.json").returncode == 1
    monkeypatch.setenv("KXM_SECRETS_DIR", str(tmp_path / "secrets"))
    assert run_kxm("gate", "validate", "--file", tmp_path / "hub.json").returncode == 0
