"""The root of the command tree."""

import click

from kxm_compile import __version__
from kxm_exec.cli.framework.commands import RootGroup


@click.group(
    cls=RootGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    lazy_commands={
        "gate": "gate.commands:gate",
        "init": "authoring.commands:init",
        "lint": "authoring.commands:lint",
        "test": "authoring.commands:test",
        "diff": "authoring.diff_command:diff",
        "explain": "authoring.commands:explain",
        "graph": "authoring.commands:graph",
        "simulate": "authoring.commands:simulate",
        "forecast": "authoring.commands:forecast",
        "compile": "authoring.commands:compile_",
        "schema": "authoring.commands:schema",
        "run": "runs.commands:run",
        "runs": "runs.commands:runs",
        "dash": "dashboard.commands:dash",
        "doctor": "runs.doctor_command:doctor",
        "runtime": "runtime.commands:runtime",
        "hub": "hub.commands:hub",
        "workflow": "hub.commands:workflow",
        "backup": "backup.commands:backup",
        "restore": "backup.commands:restore",
        "peer": "agents.commands:peer",
        "agent": "agents.commands:agent",
        "mcp": "agents.commands:mcp",
        "lsp": "authoring.lsp_command:lsp",
        "completion": "authoring.commands:completion",
    },
)
@click.version_option(__version__, message="kxm-toolkit %(version)s")
def kxm() -> None:
    """Check, draw and run KXM workflows: hub JSON and Runtime YAML."""
