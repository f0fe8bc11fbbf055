"""Ignore comments, `.kxm/lint.yaml`, code selection and `--add-ignores`."""

from pathlib import Path

import pytest

from kxm_compile import KxmError, LoadError, UsageError
from kxm_compile.catalog import load_bases
from kxm_compile.lint import lint
from kxm_compile.lint.baseline import plan_ignores
from kxm_compile.lint.linter import Linter
from kxm_compile.pipeline.validation import find_sources
from tests.support import build_hub_definition, build_stage, write_files

WORKFLOW_TEXT = """\
schema: kxm.workflow.v1
steps:
  - id: first
    kind: approval
    signal: idle
    instructions: |
      Look at it.
    on: {passed: second, rejected: {target: $terminal, terminalStatus: failed}}
  - id: second
    kind: approval
    signal: idle
    on:
      passed: {target: $terminal, terminalStatus: completed}
      rejected: {target: $terminal, terminalStatus: failed}
"""
TERMINAL_ON_BLOCKED = {"on": {"blocked": "$terminal"}}
HUB = [
    build_hub_definition(
        build_stage("plan", **TERMINAL_ON_BLOCKED), build_stage("ci: é", **TERMINAL_ON_BLOCKED)
    )
]
IGNORE_COMMENT = "# kxm: ignore[setting_no_effect]"


def lint_codes(paths=".", **options):
    """Return each finding's code, followed by the ids of its steps."""
    return [
        (
            diagnostic.code,
            *((diagnostic.data or {}).get("steps") or filter(None, [diagnostic.step])),
        )
        for diagnostic in lint(paths, **options).diagnostics
    ]


def build_ignore_file(*entries):
    return {".kxm/lint.yaml": {"schema": "kxm.lint.v1", "ignore": list(entries)}}


@pytest.mark.parametrize("line_end", ["\n", "\r\n"], ids=["lf", "crlf"])
@pytest.mark.parametrize(
    ("old", "new", "remaining_steps"),
    [
        ("idle\n    inst", f"idle  {IGNORE_COMMENT} as agreed\n    inst", ["second"]),
        (
            "    signal: idle\n    on",
            f"    {IGNORE_COMMENT}\n    # é\n    signal: idle\n    on",
            ["first"],
        ),
        ("id: second", f"id: second {IGNORE_COMMENT}", ["first"]),
        ("  - id: second", f"  {IGNORE_COMMENT}\n  - id: second", ["first"]),
        ("steps:", f"steps: {IGNORE_COMMENT}", []),
        ("schema:", f"{IGNORE_COMMENT}\n---\nschema:", []),
        ("schema:", f"\ufeff{IGNORE_COMMENT}\nschema:", []),
        ("Look at it.", IGNORE_COMMENT, ["first", "second"]),
        ("id: second", f"id: second\n    description: 'a {IGNORE_COMMENT}'", ["first", "second"]),
    ],
)
def test_the_scope_of_an_ignore_comment(working_directory, old, new, remaining_steps, line_end):
    write_files(
        working_directory,
        {"flow.yaml": WORKFLOW_TEXT.replace(old, new).replace("\n", line_end).encode()},
    )
    assert lint_codes() == ([("setting_no_effect", *remaining_steps)] if remaining_steps else [])


@pytest.mark.parametrize(
    ("comment", "code"),
    [
        ("# kxm: ignore[setting_no_effect, attempts_unused]", "ignore_unused"),
        (f"{IGNORE_COMMENT} # kxm: ignore", "ignore_invalid"),
        (f"{IGNORE_COMMENT} # kxm: ignore[]", "ignore_invalid"),
        ("# kxm: ignore[setting_no_effect, step_unreachable]", "ignore_invalid"),
        ("# kxm: ignore[setting_no_effect, ignore_unused]", "ignore_invalid"),
    ],
)
def test_each_code_of_a_comment_must_be_valid_and_used(working_directory, comment, code):
    write_files(working_directory, {"flow.yaml": f"{comment}\n{WORKFLOW_TEXT}"})
    assert lint_codes() == [(code,)]


def test_a_comment_on_another_key_or_at_the_end_is_unused(working_directory):
    write_files(
        working_directory,
        {"flow.yaml": WORKFLOW_TEXT.replace("v1", f"v1 {IGNORE_COMMENT}") + IGNORE_COMMENT},
    )
    assert lint_codes() == [
        ("ignore_unused",),
        ("setting_no_effect", "first", "second"),
        ("ignore_unused",),
    ]


def test_a_load_error_cannot_be_ignored(working_directory):
    code = "transition_target_unknown"
    invalid_text = f"# kxm: ignore[{code}]\n{IGNORE_COMMENT}\n" + WORKFLOW_TEXT.replace(
        "passed: second", "passed: third"
    )
    write_files(
        working_directory,
        {"flow.yaml": invalid_text}
        | build_ignore_file({"code": code}, {"code": "setting_no_effect"}),
    )
    assert lint_codes(ignore=[code]) == [("ignore_invalid",), (code, "first")]
    assert lint_codes(select=["secret_inline"]) == [(code, "first")]


def test_select_and_ignore(working_directory):
    write_files(working_directory, {"flow.yaml": WORKFLOW_TEXT, "hub.json": HUB})
    assert lint_codes(select=["terminal_on_failure"]) == [("terminal_on_failure", "plan", "ci: é")]
    assert lint_codes(ignore=["terminal_on_failure"]) == [("setting_no_effect", "first", "second")]
    with pytest.raises(UsageError, match="did you mean `terminal_on_failure`"):
        lint(".", select=["terminal-on-failure"])


@pytest.mark.parametrize(
    ("entry", "remaining_steps"),
    [
        ({}, []),
        *(({"path": path}, []) for path in ("ops/hub.json", "./ops/", "ops/*.json", "*/hub.*")),
        ({"step": "plan"}, ["ci: é"]),
        ({"path": "ops", "step": "ci: é", "outcome": "blocked", "reason": "Agreed."}, ["plan"]),
    ],
)
def test_entries_in_a_repository_with_no_project(
    working_directory, monkeypatch, entry, remaining_steps
):
    write_files(
        working_directory,
        {"ops/hub.json": HUB} | build_ignore_file({"code": "terminal_on_failure", **entry}),
    )
    expected = [("terminal_on_failure", *remaining_steps)] if remaining_steps else []
    assert lint_codes() == expected
    monkeypatch.chdir("ops")
    assert lint_codes("hub.json") == expected


@pytest.mark.parametrize("entry", [{"path": "op"}, {"step": "other"}, {"outcome": "failed"}])
def test_an_entry_that_matches_nothing_is_reported(working_directory, entry):
    write_files(
        working_directory,
        {"ops/hub.json": HUB} | build_ignore_file({"code": "terminal_on_failure", **entry}),
    )
    assert lint_codes() == [("ignore_unused",), ("terminal_on_failure", "plan", "ci: é")]


@pytest.mark.parametrize("entry", [{}, {"path": "ops"}, {"path": "*.json"}, {"path": "ops/b.json"}])
def test_an_entry_is_unused_only_if_all_its_files_were_checked(working_directory, entry):
    clean_definitions = [build_hub_definition(build_stage("plan"))]
    files = {
        "ops/a.json": clean_definitions,
        "ops/b.json": clean_definitions,
        ".kxm/sample.json": {},
    }
    write_files(
        working_directory, files | build_ignore_file({"code": "terminal_on_failure", **entry})
    )
    assert lint_codes("ops/a.json") == []
    assert lint_codes(["ops/a.json", "ops/b.json"]) == [("ignore_unused",)]
    write_files(working_directory, {"ops/b.json": '[{"promptTemplate": '})
    assert ("ignore_unused",) not in lint_codes()


def test_linting_one_workflow_does_not_report_the_entries_of_another(working_directory):
    load_bases()["project"].write_files(working_directory)
    write_files(
        working_directory,
        {".kxm/workflows/other.yaml": WORKFLOW_TEXT}
        | build_ignore_file({"code": "setting_no_effect"}),
    )
    assert (
        lint_codes(".kxm/workflows/default.yaml")
        == lint_codes(".kxm/lint.yaml")
        == lint_codes()
        == []
    )


def test_an_ignore_is_not_unused_because_of_a_missing_payload_or_selection(working_directory):
    entries = {"code": "payload_value_missing"}, {"code": "terminal_on_failure"}
    write_files(working_directory, {"hub.json": HUB} | build_ignore_file(*entries))
    assert (
        lint_codes()
        == lint_codes(select=["ignore_unused"])
        == lint_codes(ignore=["terminal_on_failure"])
        == []
    )
    assert lint_codes(payload={"task": "A"}) == [("ignore_unused",)]


def test_the_ignore_file_search_stops_at_the_repository_root(working_directory):
    write_files(
        working_directory,
        {"inner/hub.json": HUB} | build_ignore_file({"code": "terminal_on_failure"}),
    )
    (working_directory / "inner/.git").mkdir()
    assert lint_codes("inner") == [("terminal_on_failure", "plan", "ci: é")]


def test_an_invalid_ignore_file_is_an_error_and_is_never_overwritten(working_directory):
    write_files(
        working_directory, {"hub.json": HUB} | build_ignore_file({"cod": "terminal_on_failure"})
    )
    assert not lint("hub.json").ok
    with pytest.raises(LoadError):
        add_ignores()


def add_ignores(paths="."):
    for rewrite in plan_ignores(Linter(), find_sources(paths)):
        rewrite.write_file()
    return Path(".kxm/lint.yaml").read_bytes().decode()


@pytest.mark.parametrize(
    "original_text",
    [
        "schema: kxm.lint.v1",
        "# Ours.\r\nschema: kxm.lint.v1\r\nignore: []  # None yet.\r\n",
        "ignore:\nschema: kxm.lint.v1\n",
        "schema: kxm.lint.v1\nignore:\n- code: setting_no_effect  # Why.\n  reason: |\n    So.\n",
        "ignore: [\n  {code: setting_no_effect},  # Why.\n]\nschema: kxm.lint.v1\n",
        '{"schema": "kxm.lint.v1"}',
    ],
)
def test_add_ignores_preserves_comments_and_line_endings(working_directory, original_text):
    write_files(
        working_directory,
        {
            "ops/my [1].json": HUB,
            "flow.yaml": WORKFLOW_TEXT,
            ".kxm/lint.yaml": original_text.encode(),
        },
    )
    new_text = add_ignores()
    assert lint_codes() == []
    assert all(
        part in new_text
        for part in ("# Ours.", "# None yet.", "# Why.", "So.")
        if part in original_text
    )
    assert ("\r" in new_text) == ("\r" in original_text)
    assert add_ignores() == new_text


def test_a_baseline_suppresses_no_new_finding(working_directory):
    (working_directory / ".git").mkdir()
    write_files(working_directory, {"ops/hub.json": HUB})
    assert add_ignores("ops") == (
        "schema: kxm.lint.v1\nignore:\n"
        "  - {code: terminal_on_failure, path: ops/hub.json, "
        'step: [plan, "ci: é"], outcome: blocked}\n'
    )
    write_files(
        working_directory,
        {
            "ops/hub.json": [
                build_hub_definition(*HUB[0]["stages"], build_stage("new", **TERMINAL_ON_BLOCKED))
            ]
        },
    )
    assert lint_codes() == [("terminal_on_failure", "new")]


def test_a_large_batch_distinguishes_used_and_unused_entries(working_directory):
    files = {f"flows/{number}.yaml": WORKFLOW_TEXT for number in range(130)}
    entries = [{"code": "setting_no_effect", "path": name} for name in [*files, "deleted.yaml"]]
    write_files(working_directory, files | build_ignore_file(*entries))
    assert lint_codes() == [("ignore_unused",)]


def test_each_unused_step_of_a_list_is_reported(working_directory):
    entry = "{code: terminal_on_failure, step: [plan, deleted, 'ci: é']}"
    write_files(
        working_directory,
        {"hub.json": HUB, ".kxm/lint.yaml": f"schema: kxm.lint.v1\nignore: [{entry}]"},
    )
    (diagnostic,) = lint(".").diagnostics
    assert (diagnostic.code, diagnostic.source_range.excerpt[1]) == ("ignore_unused", "deleted")


@pytest.mark.parametrize(("definition_count", "is_within_limit"), [(32, True), (80, False)])
def test_a_baseline_too_large_to_parse_is_rejected(
    working_directory, definition_count, is_within_limit
):
    def build_definition(number):
        transitions = {f"stop-{number}-{index}": "$terminal" for index in range(32)}
        return build_hub_definition(build_stage("plan", on=transitions), id=f"flow-{number}")

    write_files(
        working_directory, {"hub.json": list(map(build_definition, range(definition_count)))}
    )
    if is_within_limit:
        assert add_ignores().count("code:") == 1024
        return
    with pytest.raises(KxmError, match="cannot hold 2,560 more entries"):
        add_ignores()
    assert not (working_directory / ".kxm").exists()


def test_a_baseline_too_large_with_notes_records_only_warnings(working_directory):
    def build_definition(number):
        loops = {f"redo-{number}-{index}": "plan" for index in range(32)}
        policies = {"github.check:ci": {"kind": "signal"}}
        ci_stage = build_stage(
            "ci", requiredEvidence=list(policies), evidencePolicies=policies, on=loops
        )
        return build_hub_definition(
            build_stage("plan"), ci_stage, id=f"flow-{number}", maxTransitions=9
        )

    write_files(
        working_directory, {"notes.json": list(map(build_definition, range(64))), "hub.json": HUB}
    )
    baseline_text = add_ignores()
    assert baseline_text.count("code:") == 1
    assert add_ignores() == baseline_text
    assert {diagnostic.severity for diagnostic in lint(".").diagnostics} == {"note"}
