"""Declares `kxm gate`."""

import re

import click

from kxm_exec.cli.framework.commands import Group
from kxm_exec.cli.framework.options import attempt_option, source_options, step_option

_MAX_DURATION_MS = 30 * 24 * 3_600_000


def _validate_repository(_context: click.Context, _parameter: click.Parameter, value: str) -> str:
    if not re.fullmatch(r"[\w-]+/(?!\.\.?$)[\w.-]+", value, re.ASCII):
        raise click.BadParameter("expected OWNER/NAME")
    return value


@click.group(cls=Group)
def gate() -> None:
    """Validate definitions, and report results to waiting runs."""


@gate.command(handler="gate.validate:validate_definitions", json_name="validate")
@source_options
def validate() -> None:
    """Check that definitions will load.

    PATHS are files, or directories to search. The default is KXM_WEBHOOK_WORKFLOWS_FILE or
    KXM_WEBHOOK_WORKFLOWS if one is set, or else the enclosing project. Only errors fail the check.
    """


@gate.command(handler="gate.run_inputs:send_signal", json_name="signal")
@click.argument("run_id")
@click.argument("signal_key")
@click.argument("status")
@click.argument("summary")
@click.argument("evidence_arguments", nargs=-1, metavar="[KEY=VALUE]...")
@click.option("--delivery-id", help="An idempotency key, which makes a retry safe.")
@step_option
@attempt_option
def signal() -> None:
    """Send a result and its evidence to a waiting run.

    For a hub run, STATUS is passed, warning or failed. KXM_WORKFLOW_ID names its definition, and
    the callback secret comes from KXM_WEBHOOK_WORKFLOWS_FILE or KXM_WORKFLOW_SIGNAL_SECRET. For
    a Runtime run of this project, STATUS is an outcome that the waiting step declares.
    """


@gate.command(handler="gate.run_inputs:degrade_quorum", json_name="workflow degrade")
@click.argument("run_id")
@click.argument("stage")
@click.option("--requirement", required=True, help="The evidence key that has the quorum.")
@click.option("--reason", required=True, help="The reason, which is stored with the run.")
@attempt_option
def degrade() -> None:
    """Accept a quorum's declared lower minimum, for one attempt.

    A hub run requires the admin token in KXM_AUTH_TOKEN.
    """


@gate.group(cls=Group)
def github() -> None:
    """Report GitHub's results to a waiting hub run."""


@github.command(handler="gate.github:watch_pull_request", json_name="github watch")
@click.option(
    "--interval-ms",
    type=click.IntRange(1, _MAX_DURATION_MS),
    default=15_000,
    show_default=True,
    help="The polling interval.",
)
@click.option(
    "--timeout-ms",
    type=click.IntRange(0, _MAX_DURATION_MS),
    default=1_800_000,
    show_default=True,
    help="The timeout, after which a failure is signaled.",
)
@click.option("--run-id", required=True, help="The waiting run.")
@click.option("--stage-id", required=True, help="The waiting stage.")
@click.option("--signal-key", required=True, help="The signal key that the stage waits for.")
@click.option(
    "--repo",
    "repository",
    required=True,
    metavar="OWNER/NAME",
    callback=_validate_repository,
    help="The repository.",
)
@click.option(
    "--pr",
    "pull_request_number",
    required=True,
    type=click.IntRange(1),
    metavar="NUMBER",
    help="The pull request.",
)
@click.option(
    "--required",
    "required_checks",
    multiple=True,
    metavar="A,B",
    help="The required checks. [default: all]",
)
@click.option("--allow-skipped", is_flag=True, help="Accept `skipped` and `neutral` checks.")
@click.option("--delivery-id", help="An idempotency key, for a supervisor that retries a callback.")
def watch() -> None:
    """Poll a pull request's checks, then signal their result.

    Requires GITHUB_TOKEN or GH_TOKEN, and the settings of `kxm gate signal`. The exit code is 0
    once a result is posted, whether the checks passed or failed, and 4 after a timeout.
    """


@gate.command(
    "artifacts-exist", handler="gate.artifacts:check_artifact", json_name="artifacts-exist"
)
@click.option(
    "--path", "file_name", required=True, metavar="FILE", help="For example .kxm/assets/plan.md."
)
def artifacts_exist() -> None:
    """Check that a workspace asset exists and is not empty."""
