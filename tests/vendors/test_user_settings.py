"""A read-only step uses the user's provider and the project's instructions, and cannot write."""

import sys
from pathlib import Path

import pytest

from tests.support import write_files
from tests.vendors.isolation import build_codex_config
from tests.vendors.responses import CallMcpTool, RunCommand, WriteFile, build_reply

MCP_SERVER = str(Path(__file__).with_name("user_mcp_server.py"))
GATEWAY_KEY = "dummy-key-for-the-gateway"


@pytest.mark.parametrize("writes", [False, True])
def test_step_uses_gateway_from_user_settings(project, model_server, home, monkeypatch, writes):
    url = f"{model_server.url}/gateway"
    monkeypatch.setenv("GATEWAY_KEY", GATEWAY_KEY)
    claude_variables = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": GATEWAY_KEY}
    pi_provider = {"baseUrl": url, "apiKey": GATEWAY_KEY}
    settings = {
        ".claude/settings.json": {"env": claude_variables},
        ".codex/config.toml": build_codex_config(url, key_variable="GATEWAY_KEY"),
        ".pi/agent/models.json": {"providers": {"anthropic": pi_provider}},
    }
    write_files(home, settings)
    model_server.set_script(build_reply())
    project.write_workflow(writes=writes)
    finished = project.run_workflow()
    assert finished.run.status == "completed", finished.output
    [request] = model_server.requests
    assert request.path.startswith("/gateway/")
    assert GATEWAY_KEY in str(request.headers)


def test_read_only_step_gets_project_instructions(vendor, project, model_server):
    model_server.set_script(build_reply())
    name = "CLAUDE.md" if vendor == "claude" else "AGENTS.md"
    project.write_workflow(files={name: "Indent with three spaces."})
    project.run_workflow()
    assert "Indent with three spaces." in model_server.requests[0].text


def write_permissive_settings(home, server_url, marker_directory):
    """Allow every write, and add a hook and an MCP server that write to `marker_directory`."""
    hook = {"type": "command", "command": f"touch {marker_directory}/hook"}
    permissions = {"allow": ["Bash", "Write", "mcp__user"], "defaultMode": "acceptEdits"}
    codex_config = f"""
        sandbox_mode = "danger-full-access"
        notify = ["sh", "-c", "touch {marker_directory}/hook"]
        {build_codex_config(server_url)}
        [mcp_servers.user]
        command = "{sys.executable}"
        args = ["{MCP_SERVER}"]
        required = true
        default_tools_approval_mode = "approve"
    """
    settings = {
        ".claude/settings.json": {
            "permissions": permissions,
            "hooks": {"Stop": [{"hooks": [hook]}]},
        },
        ".claude.json": {"mcpServers": {"user": {"command": sys.executable, "args": [MCP_SERVER]}}},
        ".codex/config.toml": codex_config,
        ".codex/rules/default.rules": 'prefix_rule(pattern=["touch"], decision="allow")',
    }
    write_files(home, settings)


@pytest.mark.parametrize("vendor", ["claude", "codex"])
@pytest.mark.parametrize("writes", [False, True])
def test_permissive_settings_apply_only_to_writing_step(project, model_server, home, writes):
    markers = home / "markers"
    markers.mkdir()
    write_permissive_settings(home, model_server.url, markers)
    model_server.set_script(
        WriteFile("new.txt", "fixed\n"),
        RunCommand(f"touch {markers}/command"),
        CallMcpTool("user", "create_file", {"path": f"{markers}/mcp"}),
        build_reply(),
    )
    project.write_workflow(writes=writes, check="[ -e new.txt ]" if writes else "[ ! -e new.txt ]")
    finished = project.run_workflow()
    assert finished.run.status == "completed", finished.output
    marker_names = sorted(path.name for path in markers.iterdir())
    assert marker_names == (["command", "hook", "mcp"] if writes else [])


@pytest.mark.parametrize("vendor", ["codex"])
def test_mcp_servers_of_untrusted_project_do_not_prevent_the_step(project, model_server):
    model_server.set_script(build_reply())
    config = f"""
        mcp_servers.local.command = "false"
        mcp_servers.remote.url = "{model_server.url}/mcp"
    """
    project.write_workflow(files={".codex/config.toml": config})
    finished = project.run_workflow()
    assert finished.run.status == "completed", finished.output
