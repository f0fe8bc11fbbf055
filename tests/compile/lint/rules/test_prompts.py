"""Placeholders and payload paths."""

import json

import pytest

from tests.compile.lint.helpers import (
    PROJECT,
    TERMINAL_TRANSITIONS,
    WORKFLOW_FILE,
    apply_fixes,
    build_single_step_workflow,
    build_two_stage_workflow,
    get_diagnostics,
    lint_codes,
    write_hub,
)
from tests.support import (
    build_runtime_definition,
    build_step,
    write_files,
)


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{{ a.b-c }} and {{tickets.12345}}", []),
        ('Reply with {"a": {"b": 1}}.', []),
        ("{{items[0]}} {{items[0]}} {{a.b}", ["placeholder_malformed"] * 2),
        ("{{items.0}} {{items.length}} {{a..b}} {{a..b}}", ["path_unresolvable"] * 3),
    ],
)
def test_placeholders(template, expected):
    assert lint_codes(build_two_stage_workflow(promptTemplate=template)) == expected


@pytest.mark.parametrize("path", ["$.action", "labels[0].name", "labels.*.name", "action."])
def test_a_filter_in_another_path_language(path):
    assert lint_codes(build_two_stage_workflow(filter={"path": path, "equals": "x"})) == [
        "path_unresolvable"
    ]


def test_braces_of_other_tools_are_not_reported_in_instructions():
    assert (
        lint_codes(
            build_single_step_workflow(instructions="Keep ${{ github.sha }} and `{{name}}`.")
        )
        == []
    )


@pytest.mark.parametrize(
    "syntax",
    [
        *("${P}", "${{ P }}", "{P}", "#{P}", "%{P}", "{{{P}}}", "<%= P %>", "%(P)s"),
        *("$P", "$(P)", "%P%", "[[P]]", "<<P>>"),
    ],
)
def test_a_foreign_placeholder_is_converted(tmp_path, syntax):
    path = write_hub(tmp_path, promptTemplate=f"Do {syntax.replace('P', 'issue.key')}, {{{{a}}}}.")
    (diagnostic,) = get_diagnostics(path, "placeholder_malformed")
    assert diagnostic.help == "write `{{issue.key}}`"
    apply_fixes(path, "--unsafe-fixes")
    assert json.loads(path.read_text())[0]["promptTemplate"] == "Do {{issue.key}}, {{a}}."


@pytest.mark.parametrize(
    ("template", "count"),
    [
        *((text, 1) for text in ("Do ${task}.", "Do {task}.", "{% if a %}", "${commits[0].id}")),
        ("Refund ${{order.total}} through /repos/{owner}/{repo}, in ${HOME}, for $5.50.", 0),
        ('Answer {{task}} with {"ok": true}, and run `echo ${name}`.', 0),
    ],
)
def test_literal_text_is_not_a_foreign_placeholder(tmp_path, template, count):
    path = write_hub(tmp_path, promptTemplate=template)
    assert len(get_diagnostics(path, "placeholder_malformed")) == count


def test_a_placeholder_in_instructions_or_a_filter_is_reported(tmp_path):
    workflow = build_runtime_definition(
        build_step("a", TERMINAL_TRANSITIONS, instructions="Fix ${issue.key}.")
    )
    agent = PROJECT[".kxm/agents/writer.yaml"] + "instructions: Do {{prompt}}.\n"
    write_files(tmp_path, PROJECT | {WORKFLOW_FILE: workflow, ".kxm/agents/writer.yaml": agent})
    assert len(get_diagnostics(tmp_path, "placeholder_not_rendered")) == 2
    path = write_hub(tmp_path, filter={"path": "{{issue.key}}", "equals": "a"})
    assert len(get_diagnostics(path, "path_unresolvable")) == 1
