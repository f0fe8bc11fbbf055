"""Definition builders and lint helpers shared by the lint rule tests."""

from click.testing import CliRunner

from kxm_compile.catalog import load_bases
from kxm_compile.lint import lint
from kxm_compile.lint.checks import run_local_rules
from kxm_exec.cli.root import kxm
from tests.support import (
    COMPLETED,
    FAILED,
    build_hub_definition,
    build_runtime_definition,
    build_stage,
    build_step,
    lower_definition,
    write_files,
)

TERMINAL_TRANSITIONS = {"passed": COMPLETED, "failed": FAILED}
GATE_TERMINAL_TRANSITIONS = {"passed": COMPLETED, "implementation-failure": FAILED}
PEER_POLICY = {"kind": "peer-reply", "minProducers": 1, "eligibleAgents": ["critic"]}
WORKFLOW_FILE = ".kxm/workflows/default.yaml"
PROJECT = {name: file.text for name, file in load_bases()["project"].files.items()}
HARNESSES = "schema: kxm.harnesses.v1\nharnesses:\n  custom:\n    argv:\n      - run\n"
GATES = "schema: kxm.gate-registry.v1\ngates:\n  test:\n    kind: command\n    timeoutMs: 1\n"


def lint_codes(definition):
    return sorted(finding.code for finding in run_local_rules(lower_definition(definition)))


def build_single_step_workflow(on=TERMINAL_TRANSITIONS, **fields):
    return build_runtime_definition(build_step("only", on, **fields))


def build_two_stage_workflow(first_fields=None, second_fields=None, **fields):
    return build_hub_definition(
        build_stage("plan", **first_fields or {}),
        build_stage("build", **second_fields or {}),
        **fields,
    )


def build_rework_workflow(key, **fields):
    return build_two_stage_workflow(second_fields={"on": {key: "plan"}, **fields}, maxTransitions=4)


def lint_files(directory, files, **options):
    write_files(directory, files)
    return [
        (diagnostic.code, diagnostic.file) for diagnostic in lint(directory, **options).diagnostics
    ]


def get_diagnostics(path, code):
    report = lint(path)
    assert report.ok, report.diagnostics
    return [diagnostic for diagnostic in report.diagnostics if diagnostic.code == code]


def apply_fixes(path, *options):
    CliRunner().invoke(kxm, ["lint", str(path), "--fix", *options], catch_exceptions=False)


def write_workflow(directory, *steps, **fields):
    return (
        write_files(directory, {"flow.yaml": build_runtime_definition(*steps, **fields)})
        / "flow.yaml"
    )


def write_hub(directory, **fields):
    return (
        write_files(directory, {"hub.json": [build_hub_definition(build_stage("a"), **fields)]})
        / "hub.json"
    )
