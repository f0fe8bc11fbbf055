"""Declares `kxm hub` and `kxm workflow`."""

import click

from kxm_exec.cli.framework.commands import Group
from kxm_exec.cli.framework.durations import parse_duration
from kxm_exec.cli.framework.options import require_utf8
from kxm_exec.cli.framework.statistics_options import statistics_options
from kxm_exec.hub.model.listing import DELIVERY_RESULTS, RUN_STATUSES


@click.group(cls=Group)
def hub() -> None:
    """Serve webhook workflows and the agents that work on them."""


@hub.command("start", handler="hub.server:start_hub")
def hub_start() -> None:
    """Serve the definitions in KXM_WEBHOOK_WORKFLOWS_FILE, in the foreground.

    The hub listens on KXM_HOST (127.0.0.1) and KXM_PORT (7331), and logs to standard error.
    """


@hub.command("migrate", handler="hub.migration:migrate_store")
def hub_migrate() -> None:
    """Copy the hub's SQLite store into the empty PostgreSQL database in KXM_DATABASE_URL.

    Stop the hub first. The SQLite store is not modified.
    """


@hub.command("view", handler="hub.health:print_hub_health")
def hub_view() -> None:
    """Show whether the hub at KXM_SERVER_URL is healthy and ready."""


@hub.command("reload", handler="hub.admin:reload_hub")
def hub_reload() -> None:
    """Make the running hub load its definitions and secret files again.

    If they are invalid, the previous ones remain in force. Requires the admin token in
    KXM_AUTH_TOKEN. Sending SIGHUP to the hub has the same effect.
    """


@hub.command("deliveries", handler="hub.deliveries:print_deliveries")
@click.option(
    "--definition",
    "definition_id",
    metavar="ID",
    callback=require_utf8,
    help="Only this definition's.",
)
@click.option("--result", type=click.Choice(DELIVERY_RESULTS), help="Only those with this result.")
@click.option(
    "--limit",
    type=click.IntRange(1, 10**9),
    default=50,
    show_default=True,
    help="The maximum number of deliveries.",
)
def hub_deliveries() -> None:
    """List recent authentic deliveries, and what the hub did with each.

    This command reads the hub's store, so run it in the hub's directory.
    """


@hub.command("stop", handler="hub.shutdown:stop_hub_and_workers", json_name="stop")
@click.option(
    "--wait-ms",
    type=click.IntRange(100, 30_000),
    default=5000,
    show_default=True,
    help="The timeout for the processes to exit.",
)
def hub_stop() -> None:
    """Stop this workspace's hub and workers."""


@click.group(
    cls=Group,
    lazy_commands={
        "checkpoint": "agents.tool_commands:workflow_checkpoint",
        "wait": "agents.tool_commands:workflow_wait",
        "record": "agents.tool_commands:workflow_record",
        "report": "agents.tool_commands:workflow_report",
        "signal": "gate.commands:signal",
    },
)
def workflow() -> None:
    """Start, inspect and update the hub's runs."""


@workflow.command("start", handler="hub.webhooks:start_hub_run")
@click.argument("definition", required=False)
@click.option("--payload", default="{}", metavar="JSON|@FILE", help="The webhook's body.")
@click.option("--delivery-id", help="The same id and payload never start a second run.")
@click.option("--event", help="The event name, if the payload has none.")
def workflow_start() -> None:
    """Sign a payload and deliver it to the hub.

    DEFINITION defaults to KXM_WORKFLOW_ID. The secret comes from the definition if
    KXM_WEBHOOK_WORKFLOWS_FILE is set, and otherwise from KXM_WORKFLOW_SECRET.
    """


@workflow.command("list", handler="hub.inspection:print_run_list")
@click.option(
    "--limit",
    type=click.IntRange(0, 10**9),
    default=200,
    show_default=True,
    help="The maximum number of finished runs.",
)
@click.option(
    "--status",
    "statuses",
    type=click.Choice(RUN_STATUSES),
    multiple=True,
    help="Only runs with this status. Repeatable.",
)
@click.option("--subject", callback=require_utf8, help="Only runs with exactly this subject.")
@click.option(
    "--definition",
    "definition_id",
    metavar="ID",
    callback=require_utf8,
    help="Only this definition's runs.",
)
@click.option(
    "--older-than",
    "older_than_ms",
    metavar="DURATION",
    callback=parse_duration,
    help="Only runs created at least this long ago, such as 30m, 2h or 7d.",
)
def workflow_list() -> None:
    """List every unfinished run, and the newest finished runs.

    This command reads the hub's store, so run it in the hub's directory. Under a worker, it
    requests all of that agent's runs from the hub.
    """


@workflow.command("get", handler="hub.inspection:print_run_detail")
@click.argument("run_id")
def workflow_get() -> None:
    """Show a run's stages, missing evidence and journal.

    RUN_ID may be a unique prefix. This command reads the hub's store, so run it in the hub's
    directory. Under a worker, it requests the run from the hub.
    """


@workflow.command("stats", handler="statistics.handlers:print_hub_statistics")
@statistics_options
def workflow_stats() -> None:
    """Show how runs ended, and each stage's outcomes and time.

    Without WORKFLOW, every definition that has runs is shown. This command reads the hub's store,
    so run it in the hub's directory.
    """


@workflow.command("export", handler="hub.export:export_run", json_name="retrospective export")
@click.argument("run_id")
@click.option(
    "--input", "snapshot_file", metavar="FILE", help="Read the run from saved `get --json` output."
)
@click.option(
    "--out-dir",
    "directory_name",
    metavar="DIR",
    help="The output directory, inside the workspace's assets.",
)
def workflow_export() -> None:
    """Write a run's retrospective as JSON and Markdown."""


@workflow.command("cancel", handler="hub.admin:cancel_hub_run")
@click.argument("run_id")
@click.option("--reason", help="The reason, which is added to the run's journal.")
def workflow_cancel() -> None:
    """Fail a run that has not finished.

    Requires the admin token in KXM_AUTH_TOKEN.
    """


@workflow.command("retry", handler="hub.admin:retry_hub_run")
@click.argument("run_id")
@click.option(
    "--from", "stage_id", metavar="STAGE", help="Keep the results of the stages before this one."
)
def workflow_retry() -> None:
    """Start a linked run with the prompt and the definition of a finished run.

    Requires the admin token in KXM_AUTH_TOKEN.
    """
