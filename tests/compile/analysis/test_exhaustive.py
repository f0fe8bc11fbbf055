"""The analyses agree with a brute-force enumeration of every run."""

from copy import deepcopy

import pytest

from kxm_compile.analysis import overrides
from kxm_compile.analysis.budgets import BudgetAnalyzer, list_back_edges
from kxm_compile.diagnostics.findings import Edit, Fix
from kxm_compile.lint.rules.runs import check_runs
from kxm_compile.machine import limits
from kxm_compile.machine.simulation import simulate
from tests.compile.analysis.oracle import SEEDS, SMALL_GENERATORS, StateSpace
from tests.support import lower_definition

BUDGET_CODES = ("run_cannot_complete", "loop_limit_unusable")
for_each_plane = pytest.mark.parametrize("plane", SMALL_GENERATORS)


def generate_cases(plane):
    for seed in SEEDS:
        workflow = lower_definition(SMALL_GENERATORS[plane](seed))
        yield seed, workflow, StateSpace(workflow.graph)


@for_each_plane
def test_completion_and_usable_counts_are_exact(plane):
    traced_count = 0
    for seed, workflow, state_space in generate_cases(plane):
        findings = check_runs(workflow)
        codes = [finding.code for finding in findings]
        assert "analysis_undecided" not in codes, seed
        if not state_space.completed_states:
            assert codes == ["run_cannot_complete"], seed
            assert simulate(workflow, findings[0].trace).status != "completed", seed
            continue
        assert "run_cannot_complete" not in codes, seed
        min_transitions = min(sum(state.edge_counts) for state in state_space.completed_states)
        assert (
            sum(BudgetAnalyzer(workflow.graph).find_shortest_run().state.edge_counts)
            == min_transitions
        ), seed
        unusable = [finding for finding in findings if finding.code == "loop_limit_unusable"]
        assert {(finding.step, finding.outcome): finding.data for finding in unusable} == {
            (edge.source, edge.outcome): {
                "declared": edge.limit,
                "usable": state_space.count_max_uses(edge),
            }
            for edge in list_back_edges(workflow.graph)
            if state_space.count_max_uses(edge) < (edge.limit or 1)
        }, seed
        for finding in unusable:
            if finding.trace is not None:
                run = simulate(workflow, finding.trace)
                assert run.reason.startswith("budget_") and not run.unused, seed
                traced_count += 1
        for finding in findings:
            if finding.code.endswith("_skips_stage"):
                edge = workflow.graph.nodes_by_id[finding.step].edges[finding.outcome]
                assert simulate(workflow, finding.trace).state.edge_counts[edge.index], seed
    assert traced_count > len(SEEDS) // 10


@for_each_plane
def test_find_run_taking_edge_matches_the_oracle(plane):
    for seed, workflow, state_space in generate_cases(plane):
        analyzer = BudgetAnalyzer(workflow.graph)
        for edge in workflow.graph.edges:
            run = analyzer.find_run_taking_edge(edge)
            assert bool(run) == any(
                state.edge_counts[edge.index] for state in state_space.successors
            ), seed
            assert not run or simulate(workflow, run.trace).state.edge_counts[edge.index], seed


def test_gate_failure_findings_match_the_oracle():
    finding_count = 0
    for seed, workflow, state_space in generate_cases("runtime"):
        expected = set()
        for node in workflow.graph.nodes:
            if node.kind in ("gate", "approval"):
                final_states = state_space.fold_runs(
                    "passed",
                    lambda last_outcome, step, result, node=node: (
                        result.outcome if step == node.id else last_outcome
                    ),
                )
                expected |= {
                    (node.id, last_outcome)
                    for state, last_outcome in final_states
                    if state.status == "completed" and last_outcome != "passed"
                }
        findings = [
            finding for finding in check_runs(workflow) if finding.code == "gate_failure_completes"
        ]
        assert {(finding.step, finding.outcome) for finding in findings} == expected, seed
        for finding in findings:
            run = simulate(workflow, finding.trace)
            last_outcome = [
                entry.result.outcome for entry in run.walk if entry.step == finding.step
            ][-1]
            assert (run.status, last_outcome) == ("completed", finding.outcome), seed
        finding_count += len(findings)
    assert finding_count > len(SEEDS) // 20


def apply_fixes(definition, fixes):
    """Return a fixed copy. As in `--fix`, the largest value for a key path takes precedence."""
    definition = deepcopy(definition)
    for edit in sorted((edit for fix in fixes for edit in fix.edits), key=lambda edit: edit.value):
        *parents, key = edit.location.key_path
        container = [definition] if "stages" in definition else definition
        for parent in parents:
            container = container[parent]
        container[key] = edit.value
    return definition


def list_budget_findings(definition):
    return [
        finding
        for finding in check_runs(lower_definition(definition))
        if finding.code in BUDGET_CODES
    ]


def is_forward_failure(edge):
    return edge.outcome in ("failed", "warning") and not (edge.is_back_edge or edge.terminal_status)


def get_finding_key(finding):
    return finding.code, finding.step, finding.outcome


def maximize_limits(definition, plane, finding):
    """Return a copy with every limit at its maximum, except the limit that `finding` reports."""
    workflow = lower_definition(definition)
    graph, max_limits = workflow.graph, overrides.get_max_limits(plane)
    all_limits = [limits.get_run_limit(graph), *map(limits.get_edge_limit, graph.edges)]
    for get_limit in (
        limits.get_attempt_limit,
        limits.get_stage_limit,
        limits.get_escalation_limit,
    ):
        all_limits += map(get_limit, graph.nodes)
    edits = [
        Edit(workflow.document.locate_value(*limit.key_path), max_limits[limit.kind])
        for limit in all_limits
        if limit.value and limit.key_path != finding.location.key_path
    ]
    return apply_fixes(definition, [Fix(tuple(edits), safe=False)])


@for_each_plane
def test_repeated_fixes_leave_only_findings_that_no_limit_increase_resolves(plane):
    fix_count = 0
    for seed in SEEDS:
        definition = SMALL_GENERATORS[plane](seed)
        for _ in range(100):
            findings = list_budget_findings(definition)
            if not (fixes := [finding.fix for finding in findings if finding.fix]):
                break
            definition = apply_fixes(definition, fixes)
            fix_count += 1
        else:
            pytest.fail(f"the fixes for seed {seed} do not converge")
        if plane == "hub" and any(
            map(is_forward_failure, lower_definition(definition).graph.edges)
        ):
            continue  # The solver ignores runs that return to a failed stage.
        for finding in findings:
            remaining = list_budget_findings(maximize_limits(definition, plane, finding))
            assert get_finding_key(finding) in map(get_finding_key, remaining), seed
    assert fix_count > len(SEEDS) // 5


@for_each_plane
def test_limit_increase_is_sufficient_and_minimal(plane):
    for seed in SEEDS:
        definition = SMALL_GENERATORS[plane](seed)
        for finding in list_budget_findings(definition):
            if not finding.fix:
                continue

            def has_finding(changed, finding=finding):
                remaining = set(map(get_finding_key, list_budget_findings(changed)))
                return bool(
                    remaining & {get_finding_key(finding), ("run_cannot_complete", None, None)}
                )

            fixed = apply_fixes(definition, [finding.fix])
            assert not has_finding(fixed), seed
            for edit in finding.fix.edits:
                smaller_fix = finding.fix._replace(edits=(edit._replace(value=edit.value - 1),))
                assert has_finding(apply_fixes(fixed, [smaller_fix])), seed
