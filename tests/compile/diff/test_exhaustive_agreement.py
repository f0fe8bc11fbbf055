"""On seeded pairs of both formats, the comparison agrees with a search of every state."""

import copy
import random

import pytest

from kxm_compile.diff.comparison import compare
from kxm_compile.drawing import render_diagram
from kxm_compile.drawing.comparison import build_comparison_diagram
from kxm_compile.machine.simulation import simulate
from tests.compile.analysis.oracle import SEEDS, SMALL_GENERATORS, StateSpace
from tests.support import lower_definition

GUARANTEE_KINDS = {
    "step_now_optional": "visited",
    "step_now_required": "visited",
    "write_after_check": "after_write",
    "check_after_write": "after_write",
    "outcome_now_completes": "not_last",
    "outcome_no_longer_completes": "not_last",
}


def generate_pair(plane, seed):
    """Return a workflow, and a copy with some steps replaced by those of another workflow."""
    rng, key = random.Random(seed), "steps" if plane == "runtime" else "stages"
    old = SMALL_GENERATORS[plane](seed)
    while len((other := SMALL_GENERATORS[plane](rng.randrange(10**6)))[key]) != len(old[key]):
        pass
    new = copy.deepcopy(other if rng.random() < 0.3 else old)
    new[key] = [rng.choice(steps) for steps in zip(old[key], other[key], strict=True)]
    return lower_definition(old), lower_definition(new)


def list_writers(graph):
    return {node.id for node in graph.nodes if node.runs_agents and node.has_write_access}


def list_violations(graph, step, walk_summary):
    last_result, has_unchecked_write = walk_summary
    if last_result is None:
        yield "visited", step, None
    elif not last_result.passed:
        yield "not_last", step, last_result.outcome
    if has_unchecked_write:
        yield "after_write", step, None


def build_fold(graph, step):
    writers = list_writers(graph)

    def fold(summary, current_step, result):
        if current_step == step:
            return result, step in writers
        return summary[0], summary[1] or current_step in writers

    return fold


def find_shortest_violations(space):
    """Return the fewest transitions of a completed run that violates each guarantee."""
    lengths = {}
    for step in space.graph.nodes_by_id:
        for state, summary in space.fold_runs((None, False), build_fold(space.graph, step)):
            if state.status == "completed":
                for violation in list_violations(space.graph, step, summary):
                    lengths[violation] = min(lengths.get(violation, 99), sum(state.edge_counts))
    return lengths


def list_endings(space):
    states = (state for state in space.successors if not state.is_running)
    return {(state.status, state.reason) for state in states}


def count_loop_uses(space):
    edges = (edge for edge in space.graph.edges if edge.is_back_edge)
    uses = {(edge.source, edge.outcome): space.count_max_uses(edge) for edge in edges}
    return {key: count for key, count in uses.items() if count}


def check_guarantees(old, new, changes):
    old_lengths, new_lengths = find_shortest_violations(old), find_shortest_violations(new)
    expected = set()
    for kind, step, outcome in old_lengths.keys() ^ new_lengths.keys():
        is_optional = ("visited", step, None) in new_lengths.keys() - old_lengths.keys()
        has_writers = list_writers(old.graph) and list_writers(new.graph)
        is_check = has_writers or not new.graph.nodes_by_id[step].runs_agents
        if kind != "after_write" or (is_check and not is_optional):
            effect = "weakens" if (kind, step, outcome) in new_lengths else "strengthens"
            expected.add((kind, step, outcome, effect))
    actual = set()
    for change in changes:
        if kind := GUARANTEE_KINDS.get(change.kind):
            violation = kind, change.step, change.outcome
            actual.add((*violation, change.effect))
            if change.effect == "weakens":
                run, summary = simulate(new.graph, change.trace), (None, False)
                for step, result in run.walk:
                    summary = build_fold(new.graph, change.step)(summary, step, result)
                assert (run.status, run.unused) == ("completed", ())
                assert violation in list_violations(new.graph, change.step, summary)
                assert sum(run.state.edge_counts) == new_lengths[violation]
    assert actual == expected


def can_write_before(space, step):
    writers = list_writers(space.graph) - {step}
    runs = space.fold_runs(False, lambda is_visited, current, _: is_visited or current == step)
    return any(state.is_running and state.step in writers and not seen for state, seen in runs)


def check_earlier_writes(old, new, changes):
    for change in changes:
        if change.kind == "write_before_check":
            assert not can_write_before(old, change.step)
            steps = [step for step, _ in simulate(new.graph, change.trace).walk]
            first_step = next(s for s in steps if s == change.step or s in list_writers(new.graph))
            assert first_step != change.step


def check_loops(old, new, changes):
    old_uses, new_uses = count_loop_uses(old), count_loop_uses(new)
    loop_changes = [change for change in changes if change.kind == "loop_usage_changed"]
    expected = {key for key, _ in old_uses.items() ^ new_uses.items()}
    assert {(change.step, change.outcome) for change in loop_changes} == expected
    for change in loop_changes:
        key = change.step, change.outcome
        assert (change.effect == "weakens") == (new_uses.get(key, 0) > old_uses.get(key, 0))
        if key in new_uses:
            run = simulate(new.graph, change.trace)
            edge = new.graph.nodes_by_id[change.step].edges[change.outcome]
            assert (run.status, run.state.edge_counts[edge.index]) == ("completed", new_uses[key])


def check_endings(old, new, changes):
    runs = [simulate(new.graph, c.trace) for c in changes if c.kind == "ending_now_possible"]
    assert {(run.status, run.reason) for run in runs} == list_endings(new) - list_endings(old)
    messages = [change.message for change in changes if change.kind == "ending_now_impossible"]
    lost = sorted(list_endings(old) - list_endings(new))
    assert len(messages) == len(lost)
    for message, (status, reason) in zip(messages, lost, strict=True):
        assert message.endswith(f"`{reason or status}`")


@pytest.mark.parametrize("plane", SMALL_GENERATORS)
def test_changes_agree_with_exhaustive_search(plane):
    kinds = set()
    for seed in SEEDS[: len(SEEDS) // 2]:
        old, new = generate_pair(plane, seed)
        changes = compare(old, new).changes
        kinds.update(change.kind for change in changes)
        spaces = StateSpace(old.graph), StateSpace(new.graph)
        check_endings(*spaces, changes)
        if all(space.completed_states for space in spaces):
            check_guarantees(*spaces, changes)
            check_loops(*spaces, changes)
            check_earlier_writes(*spaces, changes)
    assert {"step_now_optional", "outcome_now_completes", "loop_usage_changed"} <= kinds
    assert ("write_after_check" in kinds) == (plane == "runtime")
    assert ("write_before_check" in kinds) == (plane == "runtime")
    assert "analysis_undecided" not in kinds


@pytest.mark.parametrize("plane", SMALL_GENERATORS)
def test_unrelated_versions_are_drawn_with_every_step(plane):
    for seed in range(20):
        old, new = (lower_definition(SMALL_GENERATORS[plane](seed + i)) for i in (0, 1))
        diagram = build_comparison_diagram(compare(old, new).workflows[0])
        source = render_diagram(diagram, "dot").decode()
        for step in old.graph.nodes_by_id.keys() ^ new.graph.nodes_by_id.keys():
            mark = "+" if step in new.graph.nodes_by_id else "\N{MINUS SIGN}"
            assert f"<b>{mark} {step}</b>" in source
