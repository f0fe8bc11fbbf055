"""The handler of `kxm mcp`."""

from importlib.util import find_spec

from kxm_compile.base.errors import UsageError
from kxm_exec.cli.framework.options import is_dry_run
from kxm_exec.cli.framework.output import print_result
from kxm_exec.client.session import AgentSession
from kxm_exec.integrations.agent_tools.tools import TOOLS


def serve_mcp() -> None:
    """Serve until standard input closes. Raises `mcp_unavailable` without the `mcp` extra."""
    if not find_spec("mcp"):
        raise UsageError("mcp_unavailable", "install the MCP SDK: pip install 'kxm-toolkit[mcp]'")
    session = AgentSession()
    if is_dry_run():
        text = f"would serve {len(TOOLS)} tools for {session.hub.url}"
        print_result(text, dryRun=True, tools=list(TOOLS))
        return
    from kxm_exec.integrations.mcp_server import serve_stdio

    serve_stdio(session)
