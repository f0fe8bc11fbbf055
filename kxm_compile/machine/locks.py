"""Decides, for both planes, which evidence a passing step captures in the run's locks."""

from __future__ import annotations

from collections.abc import Sequence

from kxm_compile.machine.evidence import Evidence
from kxm_compile.model.graph import EvidenceLock, Graph


def get_locks(graph: Graph) -> dict[str, EvidenceLock]:
    """Return the locks that `graph` declares, under the stored names `reproduction` and `plan`."""
    locks = {"reproduction": graph.repro_lock, "plan": graph.plan_lock}
    return {name: lock for name, lock in locks.items() if lock}


def select_lock_values(graph: Graph, step_id: str, evidence: Evidence) -> dict[str, Sequence[str]]:
    """Return the values that a pass of `step_id` with `evidence` captures, by lock name."""
    return {
        name: evidence[lock.key]
        for name, lock in get_locks(graph).items()
        if lock.step == step_id and evidence.get(lock.key)
    }
