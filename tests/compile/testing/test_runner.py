from xml.etree import ElementTree

import pytest

from kxm_compile import UsageError, load, simulate
from kxm_compile.analysis import search
from kxm_compile.catalog import load_bases
from kxm_compile.testing import run_tests
from kxm_compile.testing.output import render_junit, render_text
from tests.support import EXAMPLES, build_hub_definition, build_stage, write_files

GATE_FAILURE = "verify:implementation-failure"


def build_test_file(workflow="flow.yaml", **fields):
    return {"schema": "kxm.workflow-test.v1", "workflow": workflow, **fields}


@pytest.fixture
def run_test_file(working_directory):
    """A function that writes and runs a test file for the catalog's build-and-verify workflow."""
    load_bases()["workflow"].write_files(working_directory)
    return lambda *name, **fields: run_tests(
        write_files(working_directory, {"t.yaml": build_test_file(*name, **fields)})
    )


@pytest.mark.parametrize(
    ("case", "expected_prefix"),
    [
        ({}, ""),
        ({"trace": f"{GATE_FAILURE}*3", "reason": "budget_edge"}, ""),
        ({"trace": "build:failed", "status": "failed", "reason": ""}, ""),
        ({"trace": "build:stuck", "reason": "outcome_unknown"}, ""),
        (
            {"trace": f"{GATE_FAILURE}*3"},
            "expected completed, but the run ended failed (budget_edge) after `verify`",
        ),
        (
            {"trace": f"{GATE_FAILURE}*3", "status": "failed", "reason": ""},
            "expected failed (at a terminal), but the run ended failed (budget_edge)",
        ),
        (
            {"trace": GATE_FAILURE, "path": ["build", "verify"]},
            "after 2 attempts expected the end, but found `build`",
        ),
        ({"path": ["build", "build"]}, "after 1 attempt expected `build`, but found `verify`"),
        (
            {"trace": f"build:failed {GATE_FAILURE}", "status": "failed"},
            f"the run did not consume {GATE_FAILURE}",
        ),
    ],
)
def test_case_reports_how_the_run_differs(run_test_file, case, expected_prefix):
    report = run_test_file(cases=[case])
    [verdict] = report.verdicts
    assert verdict.message.startswith(expected_prefix)
    assert report.ok == verdict.ok == (not expected_prefix)


def test_coverage_spans_files_and_provides_a_trace_per_uncovered_transition(
    working_directory, run_test_file
):
    write_files(
        working_directory,
        {"more/u.yaml": build_test_file("../flow.yaml", cases=[{"trace": GATE_FAILURE}])},
    )
    [coverage] = run_test_file(cases=[{}]).coverage
    assert (coverage.taken_count, coverage.uncovered) == (3, (("build", "failed", "build:failed"),))
    assert run_test_file(cases=[{"trace": coverage.uncovered[0].trace}]).coverage[0].uncovered == ()


def test_impossible_transition_is_not_uncovered(working_directory, corpus):
    path = corpus / "project/.kxm/workflows/fix.yaml"
    [coverage] = run_tests(
        write_files(working_directory, {"t.yaml": build_test_file(str(path), cases=[{}])})
    ).coverage
    assert ("local-verify", "plan_invalidated") in coverage.impossible
    workflow = load(path)
    assert len(coverage.uncovered) > 20
    for step, outcome, trace in coverage.uncovered:
        edge = workflow.graph.nodes_by_id[step].edges[outcome]
        assert simulate(workflow, trace).state.edge_counts[edge.index]


def test_invalid_tests_have_positions_and_valid_tests_still_run(working_directory):
    load_bases()["workflow"].write_files(working_directory)
    text = """
        schema: kxm.workflow-test.v1
        workflow: flow.yaml
        cases:
          - trace: biuld:failed
          - trace: build:faild
            status: failed
          - trace: build
          - path: [build, verfy]
          - name: fine
        always:
          - verify after biuld
        """
    report = run_tests(write_files(working_directory, {"t.yaml": text}))
    assert [
        (diagnostic.code, diagnostic.line, diagnostic.column, diagnostic.help[:22])
        for diagnostic in report.diagnostics
    ] == [
        ("test_trace_invalid", 4, 12, "did you mean `build`?"),
        ("test_trace_invalid", 5, 12, "did you mean `failed`?"),
        ("test_trace_invalid", 7, 12, "write step:outcome or "),
        ("test_step_unknown", 8, 19, "did you mean `verify`?"),
        ("test_step_unknown", 11, 5, "did you mean `build`?"),
    ]
    assert ([(verdict.name, verdict.line) for verdict in report.verdicts], report.ok) == (
        [("fine", 9)],
        False,
    )


@pytest.mark.parametrize(
    ("fields", "hint"),
    [
        ({"alway": ["verify after build"]}, "`always`"),
        ({"cases": [{"status": "complete"}]}, "`completed`"),
        ({"cases": [{"reason": "budget_egde"}]}, "`budget_edge`"),
        ({"cases": []}, "add `cases`"),
        ({"workflow": "flows.yaml", "cases": [{}]}, "did you mean `flow.yaml`?"),
        ({"workflow": "flow", "cases": [{}]}, "`flow.yaml`"),
        ({"workflow": "x" * 999 + "/\0.yaml", "cases": [{}]}, "use a path relative"),
        ({"id": "flaw", "cases": [{}]}, "did you mean `flow`?"),
    ],
)
def test_file_level_error_skips_all_tests_in_the_file(run_test_file, fields, hint):
    report = run_test_file(**fields)
    [diagnostic] = report.diagnostics
    assert hint in diagnostic.help
    assert (report.verdicts, report.ok) == ((), False)


def test_invalid_workflow_is_reported_once(working_directory):
    workflow_text = (
        load_bases()["workflow"].files["flow.yaml"].text.replace("passed: verify", "passed: verfy")
    )
    files = {
        "flow.yaml": workflow_text,
        "a.yaml": build_test_file(cases=[{}]),
        "b.yaml": build_test_file(cases=[{}]),
    }
    report = run_tests(write_files(working_directory, files))
    assert [(diagnostic.code, diagnostic.file) for diagnostic in report.diagnostics] == [
        ("transition_target_unknown", "flow.yaml")
    ]


def test_project_tests_select_workflows_by_id_and_require_the_schema(working_directory):
    load_bases()["project"].write_files(working_directory)
    files = {
        ".kxm/tests/a.yaml": build_test_file("default", always=["verify after build"]),
        ".kxm/tests/b.yaml": build_test_file("defualt", cases=[{}]),
        ".kxm/tests/c.yml": {"workflow": "default", "cases": [{}]},
        "chart/values.yaml": "{{ not yaml",
        "ci.yaml": "# kxm.workflow-test.v1 files are run below\njobs: {}",
    }
    report = run_tests(write_files(working_directory, files))
    assert [(verdict.file, verdict.workflow, verdict.ok) for verdict in report.verdicts] == [
        (".kxm/tests/a.yaml", "default", True)
    ]
    assert [diagnostic.file for diagnostic in report.diagnostics] == [
        ".kxm/tests/b.yaml",
        ".kxm/tests/c.yml",
    ]
    assert report.diagnostics[0].help == "did you mean `default`?"


def test_id_selects_a_workflow_from_a_hub_file(working_directory):
    definitions = [
        build_hub_definition(build_stage("a")),
        build_hub_definition(build_stage("b", maxAttempts=2), id="other"),
    ]
    case = {"trace": "b:failed*2", "reason": "budget_step_attempts", "path": ["b", "b"]}
    files = {
        "hub.json": definitions,
        "with-id.yaml": build_test_file("hub.json", id="other", cases=[case]),
        "without-id.yaml": build_test_file("hub.json", cases=[{}]),
    }
    report = run_tests(write_files(working_directory, files))
    assert (report.passed, report.failed) == (1, 0)
    assert [diagnostic.help for diagnostic in report.diagnostics] == ["select one with `id`"]


def test_bom_and_crlf_do_not_change_the_result(working_directory, run_test_file):
    expected = run_test_file(always=["build after verify"])
    content = b"\xef\xbb\xbf" + (working_directory / "t.yaml").read_bytes().replace(b"\n", b"\r\n")
    assert run_tests(write_files(working_directory, {"t.yaml": content})) == expected


def test_no_test_files_raises_and_missing_file_is_a_diagnostic(working_directory):
    with pytest.raises(UsageError, match="no test files found"):
        run_tests(working_directory)
    assert [diagnostic.code for diagnostic in run_tests("missing.yaml").diagnostics] == [
        "file_not_found"
    ]


def test_empty_path_is_not_the_working_directory(run_test_file):
    assert run_test_file(cases=[{}]).ok
    with pytest.raises(UsageError, match="the path is empty"):
        run_tests("")


def test_workflow_id_as_path_suggests_its_test_file(working_directory):
    load_bases()["project"].write_files(working_directory)
    assert [diagnostic.help for diagnostic in run_tests("default").diagnostics] == [""]
    write_files(
        working_directory, {".kxm/tests/default.yaml": build_test_file("default", cases=[{}])}
    )
    [diagnostic] = run_tests("default").diagnostics
    assert diagnostic.help == "did you mean `.kxm/tests/default.yaml`?"


@pytest.mark.parametrize("name", ["flow.yaml", "hub.json"])
def test_workflow_passed_as_test_file_gets_a_specific_error(working_directory, name):
    load_bases()["workflow"].write_files(working_directory)
    write_files(working_directory, {"hub.json": [build_hub_definition(build_stage("a"))]})
    [diagnostic] = run_tests(name).diagnostics
    assert diagnostic.message == "this file defines a workflow, but `kxm test` expects a test file"


def test_undecided_assertion_fails(run_test_file, monkeypatch):
    monkeypatch.setattr(search, "MAX_WORK_UNITS", 0)
    monkeypatch.setattr(search, "MIN_WORK_UNITS", 0)
    report = run_test_file(always=["verify after build"])
    assert ([verdict.status for verdict in report.verdicts], report.ok) == (["undecided"], False)
    assert "UNDECIDED" in render_text(report)


def test_junit_has_counts_and_escapes_names(run_test_file):
    name = '<b> & "é" \x1b[2J\uffff'
    report = run_test_file(cases=[{"name": name}], always=["build at most once", "build"])
    root = ElementTree.fromstring(render_junit(report))
    for group in (root, root.find("testsuite")):
        assert [group.get(total) for total in ("tests", "failures", "errors")] == ["3", "1", "1"]
    assert root.find(".//testcase").get("name") == '<b> & "é" \\x1b[2J\\uffff'
    assert GATE_FAILURE in root.find(".//failure").text
    assert "\x1b" not in render_text(report)


def test_examples_pass_and_cover_every_transition():
    report = run_tests(EXAMPLES)
    assert report.ok, render_text(report)
    assert [coverage.uncovered for coverage in report.coverage if coverage.uncovered] == []
