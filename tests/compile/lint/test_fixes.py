"""Safe and unsafe fixes of `kxm lint --fix`."""

import json
import shutil
from pathlib import Path

import pytest
import yaml
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from kxm_compile import load
from kxm_compile.catalog import load_bases
from kxm_compile.editing.file_rewrite import FileRewrite
from kxm_compile.lint import lint
from kxm_compile.lint.fixes import SkippedFile, plan_fixes
from kxm_compile.lint.linter import Linter
from kxm_compile.machine import State, advance, list_possible_results
from kxm_compile.machine.joins import Vote, join_votes
from kxm_compile.pipeline.validation import find_sources
from tests.support import (
    COMPLETED,
    FAILED,
    build_hub_definition,
    build_runtime_definition,
    build_stage,
    build_step,
    write_files,
)

WORKFLOW_TEXT = """\
schema: kxm.workflow.v1
limits: {maxTransitions: 4}  # total
steps:
  - id: writer
    kind: agent
    agent: writer
    signal: idle
    on:
      passed: check
      failed: {target: $terminal, terminalStatus: failed}
  - id: check
    kind: gate
    gate: test
    on:
      passed: {target: $terminal, terminalStatus: completed}
      implementation-failure: {target: 'implement', maxTransitions: 2}
"""
SAFELY_FIXED_TEXT = WORKFLOW_TEXT.replace("    signal: idle\n", "").replace(
    "'implement'", "'writer'"
)


def apply_fixes(paths=".", unsafe=False, **options):
    plans = plan_fixes(Linter(**options), find_sources(paths), unsafe=unsafe)
    for plan in plans:
        if isinstance(plan, FileRewrite):
            plan.write_file()
    return plans


def read_text(name="flow.yaml"):
    return Path(name).read_bytes().decode()


def test_safe_fixes_do_not_change_budgets(working_directory):
    write_files(working_directory, {"flow.yaml": WORKFLOW_TEXT})
    assert [plan.finding_count for plan in apply_fixes()] == [2]
    assert read_text() == SAFELY_FIXED_TEXT
    assert apply_fixes() == []


def test_unsafe_fixes_raise_budgets_by_the_minimum(working_directory):
    def add_bom_and_crlf(content):
        return "\ufeff" + content.replace("\n", "\r\n")

    write_files(working_directory, {"flow.yaml": add_bom_and_crlf(WORKFLOW_TEXT).encode()})
    apply_fixes(unsafe=True)
    expected_text = SAFELY_FIXED_TEXT.replace("    on:", "    maxAttempts: 3\n    on:").replace(
        ": 4}", ": 6}"
    )
    assert read_text() == add_bom_and_crlf(expected_text)
    assert lint(".").diagnostics == ()


def test_ignored_or_unselected_findings_are_not_fixed(working_directory):
    text_with_ignore = WORKFLOW_TEXT.replace("idle", "idle  # kxm: ignore[setting_no_effect]")
    ignore_file = {"schema": "kxm.lint.v1", "ignore": [{"code": "loop_limit_unusable"}]}
    write_files(working_directory, {"flow.yaml": text_with_ignore, ".kxm/lint.yaml": ignore_file})
    assert apply_fixes(unsafe=True, ignore=["deprecated_alias"]) == []
    apply_fixes(unsafe=True)
    assert read_text() == text_with_ignore.replace("'implement'", "'writer'")


@pytest.mark.parametrize(
    "files",
    [
        {"flow.yaml": WORKFLOW_TEXT.replace("passed: check", "passed: chek")},
        {"flow.yaml": WORKFLOW_TEXT, ".kxm/lint.yaml": "ignore: ["},
    ],
)
def test_a_file_is_skipped_after_a_load_error(working_directory, files):
    write_files(working_directory, files)
    assert [type(plan) for plan in apply_fixes("flow.yaml")] == [SkippedFile]
    assert read_text() == files["flow.yaml"]


def test_a_fix_that_would_make_the_file_invalid_is_rejected(working_directory):
    panel = "    assignments: {target: 2}\n"
    panel += "    join: {strategy: quorum, minimumPassed: 2}  # kxm: ignore[setting_no_effect]\n"
    original = WORKFLOW_TEXT.replace("    gate: test\n", f"    gate: test\n{panel}")
    write_files(working_directory, {"flow.yaml": original})
    (skipped_file,) = apply_fixes()
    assert skipped_file.reason.startswith("it would no longer load")
    assert read_text() == original


def test_non_workflow_project_files_are_fixed(working_directory):
    load_bases()["project"].write_files(working_directory)
    original = read_text(".kxm/agents/writer.yaml")
    write_files(
        working_directory, {".kxm/agents/writer.yaml": original + "aliases:\n  - coordinator\n"}
    )
    apply_fixes()
    assert read_text(".kxm/agents/writer.yaml") == original


def test_the_corpus_is_fixed_in_one_run(corpus, working_directory):
    shutil.copytree(corpus, working_directory, dirs_exist_ok=True, copy_function=shutil.copyfile)
    for directory in filter(Path.is_dir, [working_directory, *working_directory.rglob("*")]):
        directory.chmod(0o755)
    assert sum(isinstance(plan, FileRewrite) for plan in apply_fixes(unsafe=True)) == 7
    assert [
        diagnostic
        for diagnostic in lint(".").diagnostics
        if diagnostic.code == "loop_limit_unusable"
    ] == []
    assert not any(isinstance(plan, FileRewrite) for plan in apply_fixes(unsafe=True))


def describe_behavior(graph):
    """Return all state transitions of `graph`, and the step fields that the executors read."""
    transitions, pending = {}, [State.create_initial(graph)]
    while pending:
        if (state := pending.pop()).is_running and state not in transitions:
            transitions[state] = {
                result: advance(graph, state, result).state
                for result in list_possible_results(graph, state)
            }
            pending += transitions[state].values()
    step_fields = [
        (
            node.kind == "gate" and (node.gate, node.secrets),
            node.kind == "wait" and node.signal,
            node.runs_agents and (node.members, node.tools, node.secrets, list_join_results(node)),
        )
        for node in graph.nodes
    ]
    return transitions, step_fields


def list_join_results(node):
    return [
        join_votes(
            node,
            [
                Vote(member, "passed" if index < pass_count else "failed")
                for index, member in enumerate(node.members)
            ],
        )
        for pass_count in range(len(node.members) + 1)
    ]


STEP_IDS = ["writer", "review", "ship"]
SMALL_COUNTS = st.integers(1, 3)
OPTIONAL_FIELDS = {
    "agent": st.just("helper"),
    "gate": st.just("lint"),
    "signal": st.just("ping"),
    "maxAttempts": SMALL_COUNTS,
    "aliases": st.lists(st.sampled_from([*STEP_IDS, "old"]), min_size=1, unique=True),
    "secrets": st.just([{"ref": "key"}]),
    "tools": st.just({"preset": "read-only"}),
    "assignments": st.just({"target": 2}),
    "join": st.sampled_from(["all", "quorum"]).map(
        lambda strategy: {"strategy": strategy, "minimumPassed": 1}
    ),
}


@st.composite
def generate_runtime_definitions(draw):
    steps = []
    for name, next_target in zip(STEP_IDS, [*STEP_IDS[1:], COMPLETED], strict=True):
        kind = draw(st.sampled_from(["agent", "gate", "approval", "wait"]))
        back_edge = {
            "target": draw(st.sampled_from(["writer", "implement", name])),
            "maxTransitions": 1,
        }
        failure = "implementation-failure" if kind == "gate" else "failed"
        on = {"passed": next_target, failure: draw(st.sampled_from([back_edge, FAILED]))}
        steps.append(
            build_step(name, on, kind, **draw(st.fixed_dictionaries({}, optional=OPTIONAL_FIELDS)))
        )
    return build_runtime_definition(*steps, limits={"maxTransitions": 6})


@st.composite
def generate_hub_definitions(draw):
    limits = dict.fromkeys(("maxAttempts", "autoResumeLimit", "maxTransitions"), SMALL_COUNTS)
    fields = st.fixed_dictionaries({}, optional=limits | {"on": st.just({"failed": "writer"})})
    return build_hub_definition(
        *(build_stage(name, **draw(fields)) for name in STEP_IDS[:2]), maxTransitions=2
    )


@settings(max_examples=80)
@given(
    generate_runtime_definitions() | generate_hub_definitions(),
    st.sampled_from([False, None, True]),
)
def test_safe_fixes_preserve_behavior(tmp_path, definition, flow_style):
    if "stages" in definition:
        path, content = tmp_path / "hub.json", json.dumps([definition], indent=flow_style)
    else:
        copy_without_anchors = json.loads(json.dumps(definition))
        path, content = (
            tmp_path / "flow.yaml",
            yaml.dump(copy_without_anchors, default_flow_style=flow_style),
        )
    path.write_bytes(content.encode())
    assume(any(diagnostic.fix == "safe" for diagnostic in lint(path).diagnostics))
    original = describe_behavior(load(path).graph)

    assert [type(plan) for plan in apply_fixes(path)] == [FileRewrite]

    assert describe_behavior(load(path).graph) == original
    assert not any(diagnostic.fix == "safe" for diagnostic in lint(path).diagnostics)
