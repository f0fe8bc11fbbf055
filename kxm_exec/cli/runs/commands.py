"""Declares `kxm run` and `kxm runs`."""

import click

from kxm_exec.cli.framework.commands import Command, Group
from kxm_exec.cli.framework.options import (
    attempt_option,
    combine_options,
    require_utf8,
    step_option,
)
from kxm_exec.cli.framework.statistics_options import statistics_options

_STATUSES = (
    "queued",
    "running",
    "waiting",
    "paused",
    "blocked_uncertain",
    "completed",
    "failed",
    "cancelled",
)

_run_argument = click.argument("run_id", metavar="RUN")
_new_run_options = combine_options(
    click.option("--name", metavar="NAME", help="Name the run, and its branch kxm/NAME."),
    click.option(
        "--apply", is_flag=True, help="If the run completes, merge its changes into this checkout."
    ),
    click.option("--detach", is_flag=True, help="Run in the background."),
    click.option("--wait", is_flag=True, help="Block until the run finishes."),
)
_decision_options = combine_options(
    _run_argument,
    click.argument("evidence_arguments", nargs=-1, metavar="[KEY=VALUE]..."),
    click.option("--outcome", help="Any outcome that the step declares."),
    click.option("--reason", default="", help="The reason, which later agents receive."),
    step_option,
    attempt_option,
)


@click.command(cls=Command, handler="runs.start:start_run")
@click.argument("workflow_name", metavar="[WORKFLOW]", required=False)
@click.argument("prompt_words", metavar="[PROMPT]...", nargs=-1)
@click.option(
    "--brief",
    "prompt_file",
    type=click.File("rb"),
    metavar="FILE",
    help="Read the prompt from FILE.",
)
@click.option("--simulated", is_flag=True, help="Simulate every step; start no agent or gate.")
@click.option("--trace", metavar="TRACE", help="The outcomes for --simulated.")
@click.option(
    "--param",
    "parameter_arguments",
    multiple=True,
    metavar="KEY=VALUE",
    help="A value for prompts and for the variable KXM_PARAM_<KEY>. Repeatable.",
)
@click.option("--base", metavar="REF", help="Start from this commit, without uncommitted changes.")
@click.option("--in-place", is_flag=True, help="Work in this checkout instead of a new worktree.")
@click.option(
    "--engine",
    type=click.Choice(["local", "temporal"]),
    help="Where the run executes. The default is `engine` in .kxm/runtime.yaml, or local.",
)
@_new_run_options
def run() -> None:
    """Run a workflow of this project.

    Without WORKFLOW, the project's default workflow runs. The exit code is 0 if the run completes,
    1 if it fails or is cancelled, and 3 if it is waiting or blocked.
    """


@click.group(cls=Group)
def runs() -> None:
    """Inspect, resume and approve this project's runs.

    RUN is a run's name, its id, a unique prefix of its id, or `last` for the newest run.
    """


@runs.command("list", handler="runs.listing:print_run_list")
@click.option(
    "--limit",
    type=click.IntRange(1, 10**9),
    default=50,
    show_default=True,
    metavar="N",
    help="The maximum number of runs.",
)
@click.option("--status", type=click.Choice(_STATUSES), help="List only runs with this status.")
@click.option(
    "--workflow", metavar="ID", callback=require_utf8, help="List only the runs of this workflow."
)
@click.option("--cursor", metavar="CURSOR", help="Continue after the page that printed CURSOR.")
def list_() -> None:
    """List runs, newest first."""


@runs.command(handler="runs.inspection:print_run_status")
@_run_argument
def status() -> None:
    """Show a run's attempts, status and next actions."""


@runs.command(handler="statistics.handlers:print_runtime_statistics")
@statistics_options
def stats() -> None:
    """Show how runs ended, and each step's outcomes, time and cost.

    Without WORKFLOW, every workflow that has runs is shown. Simulated runs do not count.
    """


@runs.command(handler="runs.logs:print_run_logs")
@_run_argument
@click.option("--step", help="Show only the attempts of this step.")
@click.option("--follow", "-f", is_flag=True, help="Stream new output until the driver stops.")
@click.option("--raw", is_flag=True, help="Show a harness's event stream instead of its actions.")
def logs() -> None:
    """Show each attempt's prompt and output."""


@runs.command(handler="runs.control:resume_run")
@_run_argument
@click.option(
    "--wait", is_flag=True, help="Block until the run finishes, even if another process drives it."
)
@click.option("--detach", is_flag=True, help="Run in the background.")
@click.option(
    "--recover",
    type=click.Choice(["retry", "fail"]),
    help="For a blocked run: retry the step, or take its failure outcome.",
)
@click.option("--route", metavar="ROUTE", help="With --recover retry: the model to retry on.")
@step_option
@attempt_option
@click.option(
    "--accept-changes", is_flag=True, help="Continue with the edits made to the run's workspace."
)
def drive() -> None:
    """Resume a run at its current step."""


@runs.command(handler="runs.changes:print_run_diff")
@_run_argument
@click.option("--step", metavar="STEP", help="Show only the changes of this step.")
@click.option("--stat", is_flag=True, help="List the changed files instead of the patch.")
def diff() -> None:
    """Show a run's own changes as a patch."""


@runs.command(handler="runs.changes:apply_run_changes")
@_run_argument
def apply() -> None:
    """Merge a run's changes into the working tree, uncommitted.

    On a conflict, no file changes and the exit code is 1.
    """


@runs.command(handler="runs.retry:retry_run")
@_run_argument
@click.option(
    "--from", "from_step", metavar="STEP", help="The first step to repeat. [default: RUN's last]"
)
@click.option("--reload", is_flag=True, help="Use the current definition instead of RUN's.")
@click.option("--keep-changes", is_flag=True, help="Start from RUN's files as they are now.")
@_new_run_options
def retry() -> None:
    """Start a new run that reuses RUN's earlier results.

    It starts from the files that the step started from, with fresh budgets. RUN does not change.
    """


@runs.command(handler="runs.pruning:prune_runs")
@click.option(
    "--older-than", required=True, metavar="AGE", help="The time since a run ended, such as 30d."
)
def prune() -> None:
    """Remove ended runs with their logs, worktrees and refs.

    Unfinished runs, work that is on no branch, and unmerged branches are kept.
    """


@runs.command(handler="runs.control:cancel_run")
@_run_argument
def cancel() -> None:
    """Cancel a run and terminate its processes."""


@runs.command(handler="runs.inputs:approve_run")
@_decision_options
def approve() -> None:
    """Approve a pending run."""


@runs.command(handler="runs.inputs:reject_run")
@_decision_options
def reject() -> None:
    """Reject a pending run.

    The outcome is `rejected` if the step declares it, and otherwise `failed`.
    """
