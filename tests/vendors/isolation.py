"""The only environment in which the tests run a vendor's program."""

import os
import socket

from tests.support import write_files
from tests.vendors.installation import NODE_LINK, PACKAGES, get_program_path

DUMMY_KEY = "dummy-key-for-the-mock"


def check_network_isolation():
    """Raise `RuntimeError` if this process has a network interface other than loopback."""
    interfaces = [name for _, name in socket.if_nameindex()]
    if interfaces != ["lo"]:
        raise RuntimeError(f"expected only `lo`, found {interfaces}: use `make test-vendors`")


def create_environment(directory, tools_directory, server_url):
    """Create a scratch HOME in `directory`, and return every variable that the programs get.

    PATH has only the pinned programs and `tools_directory`. Requests go to `server_url`, and a
    failed one is retried once.
    """
    check_network_isolation()
    home, programs, temporary = directory / "home", directory / "programs", directory / "tmp"
    for path in (programs, temporary):
        path.mkdir(parents=True)
    (programs / "node").symlink_to(NODE_LINK)
    for vendor in PACKAGES:
        (programs / vendor).symlink_to(get_program_path(vendor))
    write_files(
        home,
        {
            ".codex/config.toml": build_codex_config(server_url),
            ".pi/agent/models.json": {"providers": {"anthropic": {"baseUrl": server_url}}},
            ".pi/agent/settings.json": {"retry": {"maxRetries": 1, "baseDelayMs": 10}},
        },
    )
    return {
        "PATH": f"{programs}{os.pathsep}{tools_directory}",
        "HOME": str(home),
        # Codex creates no helper programs in a HOME that is inside TMPDIR.
        "TMPDIR": str(temporary),
        "LANG": "C.UTF-8",
        "KXM_STATE_HOME": str(directory / "state"),
        "HTTP_PROXY": server_url,
        "HTTPS_PROXY": server_url,
        "NO_PROXY": "127.0.0.1",
        "ANTHROPIC_BASE_URL": server_url,
        "ANTHROPIC_API_KEY": DUMMY_KEY,
        "CODEX_API_KEY": DUMMY_KEY,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_MAX_RETRIES": "1",
        "PI_OFFLINE": "1",
    }


def build_codex_config(server_url, key_variable="CODEX_API_KEY"):
    return f"""
        model_provider = "gateway"

        [model_providers.gateway]
        name = "Gateway"
        base_url = "{server_url}/v1"
        env_key = "{key_variable}"
        request_max_retries = 0
        stream_max_retries = 1
    """
