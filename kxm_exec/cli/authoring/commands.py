"""Declares the authoring commands."""

from __future__ import annotations

from collections.abc import Sequence

import click

from kxm_exec.cli.framework.commands import Command, import_reference
from kxm_exec.cli.framework.options import (
    Decorator,
    source_options,
    staged_option,
    workflow_options,
)
from kxm_exec.cli.framework.statistics_options import period_options


def _split_codes(
    _context: click.Context, _parameter: click.Parameter, values: Sequence[str]
) -> list[str]:
    return " ".join(values).replace(",", " ").split()


def _build_codes_option(name: str, help_text: str) -> Decorator:
    return click.option(name, multiple=True, metavar="CODES", callback=_split_codes, help=help_text)


def _complete_code(_context: click.Context, _parameter: click.Parameter, prefix: str) -> list[str]:
    list_codes = import_reference("authoring.explain:list_codes")
    return [code for code in list_codes() if code.startswith(prefix)]


@click.command(cls=Command, handler="authoring.init:initialize_project")
@click.option("--name", help="The project's name. [default: the directory's name]")
@click.option("--project-id", metavar="ID", help="For example prj_payments. [default: generated]")
@click.option(
    "--harness",
    "harness_name",
    metavar="NAME",
    help="claude, codex, pi, or one in .kxm/harnesses.yaml. [default: the first on PATH]",
)
@click.option("--model", help="The agents' model. [default: the harness's default]")
def init() -> None:
    """Create a starter project in the current directory.

    Its workflow plans a change, implements it, and runs the repository's tests. No file is
    overwritten: in an existing project, this command only validates the project.
    """


@click.command(cls=Command, handler="authoring.lint:lint_definitions")
@source_options
@_build_codes_option("--select", "Report only these codes, and errors.")
@_build_codes_option("--ignore", "Do not report these codes.")
@click.option(
    "--fail-on",
    type=click.Choice(["warning", "error"]),
    default="warning",
    show_default=True,
    help="The minimum severity that sets the exit code to 1.",
)
@click.option(
    "--payload",
    "payload_file",
    metavar="FILE",
    help="A sample webhook payload to check hub definitions against.",
)
@click.option("--show-notes", is_flag=True, help="Print the notes, instead of only counting them.")
@click.option("--fix", is_flag=True, help="Apply the fixes that preserve behavior.")
@click.option("--diff", is_flag=True, help="Show what --fix would change, and change nothing.")
@click.option("--unsafe-fixes", is_flag=True, help="With --fix or --diff: also raise budgets.")
@click.option("--add-ignores", is_flag=True, help="Record the current findings in .kxm/lint.yaml.")
@click.option(
    "--summary", "summary_file", metavar="FILE", help="Append the findings to FILE, as Markdown."
)
def lint() -> None:
    """Find logic errors in workflows.

    Reports everything that `kxm gate validate` reports, and also loops that cannot finish,
    unhandled outcomes and more. Errors and warnings fail the check; notes do not.
    """


@click.command(cls=Command, handler="authoring.test:run_workflow_tests")
@click.argument("paths", nargs=-1, type=click.Path(readable=False))
@click.option(
    "--junit",
    "junit_file",
    type=click.Path(dir_okay=False, readable=False),
    help="Also write the results to this file, as JUnit XML.",
)
def test() -> None:
    """Check workflows against test cases and assertions.

    PATHS are test files, or directories to search. The default is the enclosing project, or else
    the current directory. No agent or gate is executed.
    """


@click.command(cls=Command, handler="authoring.explain:explain_code")
@click.argument("code", required=False, shell_complete=_complete_code)
def explain() -> None:
    """Explain a finding, an error code or a run's reason.

    For a finding, prints the rule's rationale, a failing example and its fix. For any other code,
    prints its meaning and the next action. Without CODE, lists all codes.
    """


@click.command(cls=Command, handler="authoring.graph:draw_graph")
@click.argument("paths", nargs=-1, metavar="[WORKFLOW]", type=click.Path(readable=False))
@click.option("--id", "workflow_id", metavar="ID", help="The workflow's id, if there are several.")
@click.option(
    "-o",
    "--output",
    "output_file",
    type=click.Path(dir_okay=False, allow_dash=True),
    help="The output file; its extension selects the format. [default: standard output]",
)
@click.option(
    "--format",
    "diagram_format",
    type=click.Choice(["svg", "png", "dot", "mermaid"]),
    help="[default: from the extension of -o, else svg]",
)
@click.option("--trace", metavar="TRACE", help="Highlight the path that this trace takes.")
@click.option("--run", "run_id", metavar="ID", help="Draw the path that a stored run took.")
@click.option("--stats", "show_statistics", is_flag=True, help="Draw the traffic of stored runs.")
@period_options
@click.option(
    "--findings/--no-findings",
    "show_findings",
    default=True,
    help="Mark lint warnings. [default: on]",
)
@click.option(
    "--refresh", is_flag=True, help="Redraw outdated SVGs in the named paths; exit 1 if any."
)
@staged_option
def graph() -> None:
    """Draw a workflow as SVG, PNG, DOT or Mermaid.

    WORKFLOW is a file, a project directory, or a workflow id in this project. The default is this
    project's default workflow.
    """


@click.command(cls=Command, handler="authoring.simulate:simulate_workflow")
@workflow_options
@click.option(
    "--trace", default="", metavar="TRACE", help="For example 'review:rejected test:failed*2'."
)
def simulate() -> None:
    """Simulate a workflow with scripted outcomes.

    Each step takes the outcomes that the trace lists for it, in order, and then passes. Nothing
    is executed or stored. The exit code is 0 only if the run completes.

    WORKFLOW is a file, a project directory, or a workflow id in this project. The default is this
    project's default workflow.
    """


@click.command(cls=Command, handler="authoring.forecast:print_forecast")
@workflow_options
@click.option(
    "--rates", "rates_file", metavar="FILE", help="A kxm.rates.v1 file. [default: stored runs]"
)
@period_options
@click.option("--suggest", is_flag=True, help="Rank higher limits by completions gained for cost.")
@click.option(
    "--seed",
    type=click.IntRange(min=0),
    default=0,
    metavar="N",
    help="The random seed, if runs are sampled. [default: 0]",
)
@click.option(
    "--samples",
    "sample_count",
    type=click.IntRange(100, 1_000_000),
    metavar="N",
    help="The number of runs, if they are sampled. [default: by the workflow's size]",
)
def forecast() -> None:
    """Forecast how a run will end, and its cost and time.

    The figures follow from each step's rates and the workflow's limits. Nothing is executed.

    WORKFLOW is a file, a project directory, or a workflow id in this project. The default is this
    project's default workflow.
    """


@click.command("compile", cls=Command, handler="authoring.compile:print_compiled_graph")
@workflow_options
def compile_() -> None:
    """Print a workflow's graph as JSON.

    The output includes every default value, the shortest completed run, and upper bounds for the
    longest run.

    WORKFLOW is a file, a project directory, or a workflow id in this project. The default is this
    project's default workflow.
    """


@click.command(cls=Command, handler="authoring.schema:print_schema")
@click.argument("name", required=False)
def schema() -> None:
    """Print the JSON Schema NAME for an editor, or list the names.

    The schema is self-contained: save it to a file, and configure your editor to use that file.
    """


@click.command(cls=Command, handler="authoring.completion:print_completion_script")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion() -> None:
    """Print the shell completion script.

    Load it from your shell's start-up file: eval "$(kxm completion bash)"
    """
