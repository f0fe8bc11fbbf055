import os
import tomllib

import pytest

from kxm_exec.harness import HarnessCall, build_harnesses, invoke_harness
from tests.support import write_files
from tests.support.fake_agents import FakeAgents


@pytest.fixture
def fake_agents(tmp_path, monkeypatch):
    monkeypatch.setenv("CODEX_HOME", str(tmp_path / "home"))
    return FakeAgents.install(tmp_path / "bin", monkeypatch)


def invoke_codex(cwd, **fields):
    harness = build_harnesses()["codex"]
    return invoke_harness(harness, HarnessCall(**fields), "Go.", cwd=cwd, environment=os.environ)


def test_read_only_call_disables_servers_of_user_and_project(fake_agents, tmp_path):
    files = {
        "home/config.toml": '[mcp_servers."a.b c"]\ncommand = "tool --key hunter2"',
        "project/.codex/config.toml": 'mcp_servers.remote.url = "http://127.0.0.1/mcp"',
        "project/.git/HEAD": "",
        "project/src/main.py": "",
    }
    write_files(tmp_path, files)
    invoke_codex(tmp_path / "project/src")
    [call] = fake_agents.read_calls()
    assert tomllib.loads("\n".join(call["options"]["-c"]))["mcp_servers"] == {
        "a.b c": {"enabled": False, "command": "disabled"},
        "remote": {"enabled": False, "url": "disabled"},
    }


@pytest.mark.parametrize("content", ["[mcp_servers", "mcp_servers = 1", b"\xff"])
def test_unreadable_configuration_prevents_only_read_only_call(fake_agents, tmp_path, content):
    write_files(tmp_path, {"home/config.toml": content})
    expected = f"could not start: cannot read the MCP servers in {tmp_path}/home/config.toml"
    assert expected in invoke_codex(tmp_path).failure
    assert not fake_agents.read_calls()
    assert invoke_codex(tmp_path, writes=True).failure is None
