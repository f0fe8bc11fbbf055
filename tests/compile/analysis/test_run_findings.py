"""Lint findings from run analysis, for small known cases and for the reference corpus."""

import pytest

from kxm_compile import LoadError, simulate
from kxm_compile.analysis import flow, search
from kxm_compile.lint.rules.runs import check_runs
from kxm_compile.pipeline.loading import load_workflows
from tests.compile.analysis.oracle import (
    SEEDS,
    SMALL_GENERATORS,
    StateSpace,
    generate_large_hub,
    generate_large_runtime,
)
from tests.support import (
    COMPLETED,
    FAILED,
    build_hub_definition,
    build_runtime_definition,
    build_stage,
    build_step,
    lower_definition,
)

GATE_FAILURE = "implementation-failure"
FIX_LOOPS = {
    "repro-review:repro_invalidated": (2, 3),
    "critics:plan_invalidated": (2, 3),
    "final-plan:plan_invalidated": (1, 2),
    "approval:rejected": (1, 3),
    f"local-verify:{GATE_FAILURE}": (3, 4),
    "ci-watch:failure": (1, 4),
}


def build_back_edge(target, limit):
    return {"target": target, "maxTransitions": limit}


def check_steps(*steps, budget=50):
    return check_runs(
        lower_definition(build_runtime_definition(*steps, limits={"maxTransitions": budget}))
    )


def check_stages(*stages, budget=50):
    return check_runs(lower_definition(build_hub_definition(*stages, maxTransitions=budget)))


def get_edits(finding):
    return {edit.location.key_path: edit.value for edit in finding.fix.edits}


def test_corpus_has_exactly_the_expected_findings(corpus):
    counts_by_file = {}
    for path in [*corpus.glob("[hw]*/*"), *corpus.glob("project/.kxm/workflows/*")]:
        try:
            [workflow] = load_workflows(path)
        except LoadError:
            continue
        for finding in check_runs(workflow):
            assert finding.code == "loop_limit_unusable"
            run = simulate(workflow, finding.trace)
            assert run.reason.startswith("budget_")
            name = f"{finding.step}:{finding.outcome}"
            assert list(map(str, run.walk)).count(name) == finding.data["usable"] + 1
            counts = finding.data["usable"], finding.data["declared"]
            counts_by_file.setdefault(path.name, {})[name] = counts
    assert counts_by_file == {
        "default.yaml": {f"verify:{GATE_FAILURE}": (2, 3)},
        "fix.yaml": FIX_LOOPS,
        "example-fix-88bd5834.yaml": FIX_LOOPS,
        "doc-config-reference-review.yaml": {
            "review:changes-requested": (0, 2),
            f"verify:{GATE_FAILURE}": (0, 2),
        },
        "fixture-agent-only.yaml": {"b:failed": (1, 2)},
        "fixture-gate-retry.yaml": {f"check:{GATE_FAILURE}": (1, 2)},
        "reference-example.json": {"ci:failed": (1, 2)},
    }


def test_unusable_loop_reports_the_blocking_limit_and_its_increase():
    [finding] = check_steps(
        build_step("plan", {"passed": "final-plan"}, maxAttempts=4),
        build_step("final-plan", {"passed": "ok"}, maxAttempts=2),
        build_step(
            "ok",
            {"passed": COMPLETED, "rejected": build_back_edge("plan", 3)},
            "approval",
            maxAttempts=8,
        ),
        budget=9,
    )
    assert finding.message.endswith(
        "allows 3 retries, but only 1 can finish: `final-plan` is limited to 2 attempts"
    )
    assert finding.location.key_path == ("steps", 2, "on", "rejected", "maxTransitions")
    assert [location.key_path for location in finding.related] == [("steps", 1, "maxAttempts")]
    assert finding.trace == "ok:rejected*2"
    assert (
        "`maxAttempts` to 4 in `final-plan`, and the run's `maxTransitions` to 12" in finding.help
    )
    assert get_edits(finding) == {("steps", 1, "maxAttempts"): 4, ("limits", "maxTransitions"): 12}
    assert not finding.fix.safe


@pytest.mark.parametrize(("limit", "attempts"), [(19, 20), (20, None)])
def test_limit_increase_never_exceeds_the_schema_maximum(limit, attempts):
    [finding] = check_steps(
        build_step("a", {"passed": COMPLETED, "failed": build_back_edge("a", limit)})
    )
    assert (finding.fix and finding.fix.edits[0].value) == attempts
    assert ("the format's limits" in finding.help) == (attempts is None)


def test_back_edge_outside_a_cycle_reports_no_limit():
    [finding] = check_steps(
        build_step("a", {"passed": "c"}),
        build_step("b", {"passed": COMPLETED}, maxAttempts=3),
        build_step("c", {"passed": build_back_edge("b", 2)}, maxAttempts=3),
    )
    assert (finding.data["usable"], finding.trace, finding.fix, finding.related) == (
        1,
        None,
        None,
        (),
    )


def test_escalation_limit_is_reported_when_it_precedes_the_edge():
    [finding] = check_stages(
        build_stage("a"),
        build_stage("b", on={"failed": build_back_edge("a", 2)}, maxAttempts=5, autoResumeLimit=2),
    )
    assert finding.message.endswith("`b` escalates after 2 failures")
    assert get_edits(finding) == {(0, "stages", 1, "autoResumeLimit"): 3}


def test_hub_edge_without_limit_must_be_usable_once():
    [finding] = check_stages(build_stage("a", on={"redo": "a", "passed": "$terminal"}), budget=1)
    assert finding.data == {"declared": None, "usable": 0}
    assert get_edits(finding) == {(0, "maxTransitions"): 2}


def test_run_cannot_complete_suppresses_other_findings():
    steps = (
        build_step("a", {"passed": "b"}),
        build_step("b", {"passed": COMPLETED, "failed": build_back_edge("a", 1)}),
    )
    [finding] = check_steps(*steps, budget=1)
    assert (finding.code, get_edits(finding)) == (
        "run_cannot_complete",
        {("limits", "maxTransitions"): 2},
    )
    [finding] = check_steps(build_step("a", {"passed": FAILED}))
    assert (finding.code, finding.fix) == ("run_cannot_complete", None)


@pytest.mark.parametrize(("later_gate", "severity"), [("lint", "warning"), ("test", "note")])
def test_failed_gate_is_a_note_only_if_its_command_passes_later(later_gate, severity):
    [finding] = check_steps(
        build_step("first", {"passed": "second", GATE_FAILURE: "second"}, "gate"),
        build_step("second", {"passed": COMPLETED, GATE_FAILURE: FAILED}, "gate", gate=later_gate),
    )
    assert (finding.code, finding.severity) == ("gate_failure_completes", severity)


@pytest.mark.parametrize(
    ("on", "hint"),
    [
        ({"approved": COMPLETED, "rejected": FAILED}, "if `approved` means success, rename"),
        ({"passed": COMPLETED, "skipped": COMPLETED}, "route `skipped` back"),
        ({"rejected": COMPLETED}, "route `rejected` back"),
    ],
)
def test_approval_with_custom_success_outcome_gets_a_rename_hint(on, hint):
    [finding] = check_steps(build_step("sign-off", on, "approval"))
    assert (finding.code, finding.help[: len(hint)]) == ("gate_failure_completes", hint)


@pytest.mark.parametrize(
    ("repository", "last_kind", "severities"),
    [
        ("api", "agent", ["warning"]),
        ("docs", "agent", ["note"]),
        ("api", "approval", ["note"]),
        ("api", "gate", []),
    ],
)
def test_write_after_last_gate_severity(repository, last_kind, severities):
    findings = check_steps(
        build_step("verify", {"passed": "tidy"}, "gate", repositories={"api": "write"}),
        build_step("tidy", {"passed": "last"}, repositories={repository: "write"}),
        build_step("last", {"passed": COMPLETED}, last_kind),
    )
    assert [(finding.code, finding.severity) for finding in findings] == [
        ("write_after_last_gate", severity) for severity in severities
    ]


def test_write_is_not_reported_without_a_gate_or_after_a_failed_gate():
    writer = build_step("fix", {"passed": COMPLETED}, repositories={"api": "write"})
    assert check_steps(writer) == []
    findings = check_steps(
        build_step("verify", {"passed": COMPLETED, GATE_FAILURE: "fix"}, "gate"), writer
    )
    assert [finding.code for finding in findings] == ["gate_failure_completes"]


@pytest.mark.parametrize(
    ("declared", "skipped"), [("", ["b", "c"]), ("a", ["c"]), ("b", ["b", "c"]), ("ab", None)]
)
def test_rework_skips_stages_after_the_first_default_edge(declared, skipped):
    stages = [
        build_stage(name, on={"passed": next_stage} if name in declared else {})
        for name, next_stage in ("ab", "bc", "cd")
    ]
    findings = check_stages(*stages, build_stage("d", on={"failed": build_back_edge("a", 1)}))
    expected = [("rework_skips_stage", skipped, "d:failed")] if skipped else []
    assert [
        (finding.code, finding.data["skipped"], finding.trace) for finding in findings
    ] == expected


@pytest.mark.parametrize(
    ("transitions", "expected_suffix"),
    [({}, "returns to it after `b`"), ({"passed": "$terminal"}, "can complete without it")],
)
def test_forward_edge_on_failure_is_reported(transitions, expected_suffix):
    [finding] = check_stages(
        build_stage("a", on={"failed": "b", "approved": "b"}), build_stage("b", on=transitions)
    )
    assert (finding.code, finding.trace) == ("failure_skips_stage", "a:failed")
    assert finding.message.endswith(expected_suffix)


@pytest.mark.parametrize(
    "definition",
    [
        generate_large_runtime(0),
        generate_large_runtime(1, budget=130),
        generate_large_runtime(2, attempts=(10, 20), budget=1000),
        generate_large_hub(0),
        generate_large_hub(1, passed_rate=0),
        generate_large_hub(2, passed_rate=1),
        generate_large_hub(3, forward_rate=0.3),
    ],
    ids=range(7),
)
def test_largest_workflows_are_decided(definition):
    workflow = lower_definition(definition)
    for finding in check_runs(workflow):
        assert finding.code != "analysis_undecided"
        if finding.code == "loop_limit_unusable":
            assert simulate(workflow, finding.trace).reason.startswith("budget_")


@pytest.mark.parametrize("plane", SMALL_GENERATORS)
def test_analysis_with_low_work_limit_reports_undecided_and_stays_correct(plane, monkeypatch):
    monkeypatch.setattr(flow, "MAX_BRANCHES", 0)
    monkeypatch.setattr(search, "MAX_WORK_UNITS", 0)
    monkeypatch.setattr(search, "MIN_WORK_UNITS", 300)
    undecided_count = 0
    for seed in SEEDS[::2]:
        workflow = lower_definition(SMALL_GENERATORS[plane](seed))
        for finding in check_runs(workflow):
            undecided_count += finding.code == "analysis_undecided"
            if finding.code == "loop_limit_unusable":
                edge = workflow.graph.nodes_by_id[finding.step].edges[finding.outcome]
                assert finding.data["usable"] == StateSpace(workflow.graph).count_max_uses(edge), (
                    seed
                )
    assert undecided_count


def test_ineffective_limit_increase_is_not_offered():
    # After `a` fails forward, the run returns to `a`, whose only `passed` edge is a self-loop.
    stages = [build_stage("a", maxAttempts=1, on={"passed": "a", "warning": "b"}), build_stage("b")]
    (finding,) = check_runs(lower_definition(build_hub_definition(*stages, maxTransitions=3)))
    assert (finding.code, finding.fix) == ("run_cannot_complete", None)
