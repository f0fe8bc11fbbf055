"""Declares `kxm agent`, `kxm peer` and `kxm mcp`."""

import click

from kxm_exec.cli.framework.commands import Command, Group
from kxm_exec.cli.framework.durations import parse_duration


@click.group(
    cls=Group,
    lazy_commands={
        "list": "agents.tool_commands:peer_list",
        "send": "agents.tool_commands:peer_send",
        "fanout": "agents.tool_commands:peer_fanout",
        "get": "agents.tool_commands:peer_get",
        "await": "agents.tool_commands:peer_await",
        "cancel": "agents.tool_commands:peer_cancel",
        "inbox": "agents.tool_commands:peer_inbox",
        "reply": "agents.tool_commands:peer_reply",
    },
)
def peer() -> None:
    """Exchange requests with other agents on the hub.

    Under a worker, these commands act as the worker's agent. Otherwise each command registers in
    KXM_PROJECT as KXM_AGENT_NAME, with the token in KXM_AUTH_TOKEN, and then unregisters.
    """


@click.group(cls=Group)
def agent() -> None:
    """Run agents for a hub."""


@agent.command(handler="agents.worker:run_worker", json_name="worker")
@click.option(
    "--name",
    envvar="KXM_AGENT_NAME",
    required=True,
    show_envvar=True,
    help="The agent's name on the hub.",
)
@click.option(
    "--project", envvar="KXM_PROJECT", required=True, show_envvar=True, help="The project to join."
)
@click.option("--purpose", help="The description of this agent that peers see.")
@click.option(
    "--harness",
    "harness_name",
    default="pi",
    show_default=True,
    help="claude, codex, pi, or one in the working directory's .kxm/harnesses.yaml.",
)
@click.option("--model", help="The model. [default: the harness's default]")
@click.option("--fallback-models", metavar="A,B", help="Models to try in order when a call fails.")
@click.option("--tools", metavar="A,B", help="The allowed tools, in addition to the hub's tools.")
@click.option("--read-only", is_flag=True, help="Run the harness in its read-only mode.")
@click.option(
    "--session-isolation",
    type=click.Choice(["workflow", "off"]),
    default="workflow",
    show_default=True,
    help="`workflow` gives each run and each other sender a conversation; `off` shares one.",
)
@click.option("--no-continue", is_flag=True, help="Start a new conversation for each turn.")
@click.option("--fresh-start", is_flag=True, help="Discard the conversations of earlier starts.")
@click.option(
    "--concurrency",
    type=click.IntRange(1, 64),
    default=1,
    show_default=True,
    help="The number of messages to work on at once.",
)
@click.option(
    "--turn-timeout",
    "turn_timeout_ms",
    metavar="DURATION",
    callback=parse_duration,
    help="The time limit of a turn, such as 30m. A hung turn fails its run. [default: 2h]",
)
@click.option(
    "--max-cost",
    type=float,
    metavar="USD",
    help="The cost limit of each run, and of each request from a peer.",
)
@click.option("--base", metavar="REF", help="Where each run's worktree starts. [default: HEAD]")
@click.option("--in-place", is_flag=True, help="Work in KXM_WORKDIR instead of a worktree per run.")
def worker() -> None:
    """Keep a harness online as a coordinator or a peer.

    The worker registers with the hub at KXM_SERVER_URL, using the project's token in
    KXM_AUTH_TOKEN. It passes each message to the harness, and sends the final response as the
    reply. Each run has its own worktree of KXM_WORKDIR (default: the current directory). Workers
    with the same name form a pool.
    """


@click.command(cls=Command, handler="agents.mcp:serve_mcp")
def mcp() -> None:
    """Serve the hub's agent tools over MCP.

    An MCP client starts this command and communicates over standard input and output. The server
    registers with the hub at KXM_SERVER_URL as KXM_AGENT_NAME of KXM_PROJECT, with the token in
    KXM_AUTH_TOKEN.
    """
