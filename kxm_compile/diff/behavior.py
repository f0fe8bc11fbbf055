"""Compares the possible runs of two versions: their guarantees, endings and loops."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from kxm_compile.analysis import SearchLimitError
from kxm_compile.analysis.budgets import BudgetAnalyzer, list_back_edges
from kxm_compile.analysis.endings import COMPLETED, Ending, Endings, find_endings
from kxm_compile.analysis.guarantees import Guarantee, GuaranteeChecker
from kxm_compile.analysis.overrides import override_limits
from kxm_compile.analysis.search import SearchQuery
from kxm_compile.analysis.witness import WitnessRun
from kxm_compile.base.formatting import format_list, format_times
from kxm_compile.diff.matching import Side
from kxm_compile.diff.results import Change, Effect
from kxm_compile.machine.limits import get_edge_limit
from kxm_compile.model.graph import Node
from kxm_compile.rules.common import get_node_term

# By guarantee: the kind and message of a change that loses it, and of one that gains it.
_LOSSES = {
    "visited": ("step_now_optional", "a run can now complete without `{step}`"),
    "after_write": (
        "write_after_check",
        "a run can now complete with changes by `{writer}` that `{step}` has not checked",
    ),
    "not_last": (
        "outcome_now_completes",
        "a run can now complete although its last result at `{step}` is `{outcome}`",
    ),
}
_GAINS = {
    "visited": ("step_now_required", "every completed run now passes through `{step}`"),
    "after_write": (
        "check_after_write",
        "every completed run now passes through `{step}` after its last write",
    ),
    "not_last": (
        "outcome_no_longer_completes",
        "a run can no longer complete if its last result at `{step}` is `{outcome}`",
    ),
}


class _Runs:
    """The analysis of one version."""

    def __init__(self, side: Side) -> None:
        self.side = side
        self.analyzer = BudgetAnalyzer(side.graph)
        self.writers = {node.id for node in side.graph.nodes if side.is_writer(node)}
        self.guarantees = GuaranteeChecker(self.analyzer.search, self.writers)

    @cached_property
    def endings(self) -> Endings:
        return find_endings(self.analyzer)

    @property
    def may_complete(self) -> bool:
        return COMPLETED in self.endings.runs or COMPLETED in self.endings.undecided

    def has_path_to_writer(self, avoided: Node) -> bool:
        """Return whether a path that avoids `avoided` leads to a writer, ignoring budgets."""
        graph = self.side.graph
        visited, stack = {avoided.id}, [graph.nodes[0].id]
        while stack:
            step = stack.pop()
            if step not in visited:
                if step in self.writers:
                    return True
                visited.add(step)
                edges = graph.nodes_by_id[step].edges.values()
                stack += [edge.target for edge in edges if not edge.terminal_status]
        return False


def compare_behavior(old: Side, new: Side) -> Iterator[Change]:
    """Yield the removed steps, and the changes to guarantees, endings and loops."""
    if _get_control_flow(old) == _get_control_flow(new):
        return
    old_runs, new_runs = _Runs(old), _Runs(new)
    for node in old.graph.nodes:
        if node.id not in old.shared_steps:
            yield _build_removal(old_runs, new_runs, node)
    # If no run completes, every guarantee holds vacuously and no loop is usable.
    if old_runs.may_complete and new_runs.may_complete:
        yield from _compare_guarantees(old_runs, new_runs)
        yield from _compare_loops(old_runs, new_runs)
    yield from _compare_endings(old_runs.endings, new_runs.endings, new.graph.id)


def _get_control_flow(side: Side) -> list[object]:
    """Return everything that the analysis reads from the graph, with the new version's ids."""
    control_flow: list[object] = [side.graph.limits.max_transitions]
    for node in side.graph.nodes:
        edges = {
            outcome: (side.get_new_id("step", edge.target), edge.terminal_status, edge.limit)
            for outcome, edge in node.edges.items()
        }
        limits = node.max_attempts, node.max_transitions, node.retry
        step = side.get_new_id("step", node.id)
        control_flow.append((step, set(node.outcomes), edges, limits, side.is_writer(node)))
    return control_flow


def _build_removal(old: _Runs, new: _Runs, node: Node) -> Change:
    message = f"{get_node_term(old.side.graph)} `{node.id}` was removed"
    effect: Effect = "weakens"
    with suppress(SearchLimitError):
        if old.guarantees.is_guaranteed(Guarantee("visited", node.id)):
            message += "; every completed run passed through it"
        elif old.writers and old.guarantees.is_guaranteed(Guarantee("after_write", node.id)):
            message += "; every completed run passed through it after its last write"
        else:
            message += "; it was optional"
            effect = "neutral"
    run = new.endings.runs.get(COMPLETED)
    return Change("step_removed", effect, new.side.graph.id, message, node.id, _get_trace(run))


def _compare_guarantees(old: _Runs, new: _Runs) -> Iterator[Change]:
    old_nodes, undecided_steps = old.side.get_shared_nodes(), []
    for node in new.side.get_shared_nodes().values():
        try:
            yield from _compare_step_guarantees(old, old_nodes[node.id], new, node)
        except SearchLimitError:
            undecided_steps.append(node.id)
    if undecided_steps:
        message = (
            "the search reached its work limit before it decided whether a run can now bypass "
            + format_list(undecided_steps, "or")
        )
        yield Change("analysis_undecided", "weakens", new.side.graph.id, message)


def _compare_step_guarantees(
    old: _Runs, old_node: Node, new: _Runs, node: Node
) -> Iterator[Change]:
    def compare_guarantee(guarantee: Guarantee) -> Change | None:
        was_guaranteed = old.guarantees.is_guaranteed(guarantee._replace(step=old_node.id))
        if was_guaranteed == new.guarantees.is_guaranteed(guarantee):
            return None
        run = new.guarantees.find_violation(guarantee) if was_guaranteed else None
        return _build_guarantee_change(new, guarantee, run)

    visit_change = compare_guarantee(Guarantee("visited", node.id))
    changes = [visit_change]
    # Without any write, an agent step such as a plan is not a check.
    is_check = not node.runs_agents or (old.writers and new.writers)
    if is_check and not (visit_change and visit_change.effect == "weakens"):
        changes.append(compare_guarantee(Guarantee("after_write", node.id)))
        changes.append(_find_earlier_write(old, old_node, new, node))
    for outcome in {**old_node.edges, **node.edges}:
        changes.append(compare_guarantee(Guarantee("not_last", node.id, outcome)))
    yield from filter(None, changes)


def _find_earlier_write(old: _Runs, old_node: Node, new: _Runs, node: Node) -> Change | None:
    """Return a change if `node`, such as an approval, no longer precedes every write."""
    if not old.writers or old_node.id in old.writers or old.has_path_to_writer(old_node):
        return None
    query = SearchQuery(
        lambda is_visited, current_node, *_: is_visited or current_node is node,
        lambda is_visited, state: (
            not is_visited and state.is_running and state.step in new.writers - {node.id}
        ),
    )
    run = new.analyzer.search.find_best_run(query) if new.has_path_to_writer(node) else None
    if run is None:
        return None
    message = f"`{run.state.step}` can now write before a run has reached `{node.id}`"
    return Change("write_before_check", "weakens", new.side.graph.id, message, node.id, run.trace)


def _build_guarantee_change(new: _Runs, guarantee: Guarantee, run: WitnessRun | None) -> Change:
    """Return the change for a guarantee that `run` violates, or for a new one if it is None."""
    kind, template = (_LOSSES if run else _GAINS)[guarantee.kind]
    if run and guarantee.kind == "after_write" and guarantee.step in new.writers:
        template = "`{step}` can now write, so it no longer checks a run's last write"
    writes = [entry.step for entry in run.walk if entry.step in new.writers] if run else []
    return Change(
        kind,
        "weakens" if run else "strengthens",
        new.side.graph.id,
        template.format(
            step=guarantee.step, outcome=guarantee.outcome, writer="".join(writes[-1:])
        ),
        guarantee.step,
        _get_trace(run),
        guarantee.outcome or None,
    )


def _compare_loops(old: _Runs, new: _Runs) -> Iterator[Change]:
    old_usage, new_usage = _compute_loop_usage(old), _compute_loop_usage(new)
    for step, outcome in old_usage | new_usage:
        old_min, old_max, _ = old_usage.get((step, outcome), (0, 0, None))
        new_min, new_max, run = new_usage.get((step, outcome), (0, 0, None))
        if (old_min, old_max) == (new_min, new_max):
            continue
        loop, usage = f"the loop `{outcome}` in `{step}`", _format_usage(new_min, new_max)
        if not new_max:
            message = f"a completed run can no longer take {loop}"
        elif not old_max:
            message = f"a completed run can now take {loop} {usage}"
        else:
            previous_usage = _format_usage(old_min, old_max)
            message = f"a completed run can take {loop} {usage} instead of {previous_usage}"
        effect: Effect = "weakens" if new_max > old_max else "neutral"
        trace = _get_trace(run)
        yield Change("loop_usage_changed", effect, new.side.graph.id, message, step, trace, outcome)


def _compute_loop_usage(runs: _Runs) -> dict[tuple[str, str], tuple[int, int, WitnessRun | None]]:
    """Return the usage of each back-edge of a shared step, by new step id and outcome."""
    side, analyzer = runs.side, runs.analyzer
    budget = side.graph.limits.max_transitions or 1
    # The analysis counts up to an edge's limit. Without one, the run's budget is the limit.
    unlimited_edges = [edge for edge in list_back_edges(side.graph) if edge.limit is None]
    if unlimited_edges:
        limits = {get_edge_limit(edge).key_path: budget for edge in unlimited_edges}
        analyzer = BudgetAnalyzer(override_limits(side.graph, limits))
    return {
        (side.get_new_id("step", edge.source), edge.outcome): analyzer.compute_edge_usage(edge)
        for edge in list_back_edges(analyzer.graph)
        if edge.source in side.shared_steps
    }


def _format_usage(min_count: int, max_count: int) -> str:
    return format_times(max_count) if min_count == max_count else f"{min_count}-{max_count} times"


def _compare_endings(old: Endings, new: Endings, workflow_id: str) -> Iterator[Change]:
    for ending in sorted(old.runs.keys() ^ new.runs.keys()):
        name = _format_ending(ending)
        if ending in old.undecided or ending in new.undecided:
            if ending == COMPLETED:
                message = "the search reached its work limit before it decided on completion"
                yield Change("analysis_undecided", "weakens", workflow_id, message)
        elif run := new.runs.get(ending):
            message = f"a run can now end as {name}"
            yield Change("ending_now_possible", "neutral", workflow_id, message, trace=run.trace)
        else:
            effect: Effect = "weakens" if ending == COMPLETED else "neutral"
            message = f"a run can no longer end as {name}"
            yield Change("ending_now_impossible", effect, workflow_id, message)


def _get_trace(run: WitnessRun | None) -> str | None:
    return run.trace if run else None


def _format_ending(ending: Ending) -> str:
    return f"`{ending.status}` with `{ending.reason}`" if ending.reason else f"`{ending.status}`"
