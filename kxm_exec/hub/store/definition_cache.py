"""Loads stored definition snapshots on demand, so that a run keeps its original definition."""

from __future__ import annotations

from kxm_compile.lowering.snapshot import create_snapshot, restore_workflow
from kxm_exec.hub.model.definition import HubDefinition
from kxm_exec.hub.store.unit_of_work import UnitOfWork


class DefinitionCache(dict[str, HubDefinition]):
    """Definitions by hash. A stored snapshot is lowered on first access."""

    def __init__(self, store: UnitOfWork) -> None:
        self._store = store

    def pin_definition(self, definition: HubDefinition) -> None:
        """Store a snapshot of `definition`, and cache it."""
        self._store.definitions.save_definition(
            definition.hash, create_snapshot(definition.workflow)
        )
        self[definition.hash] = definition

    def __missing__(self, definition_hash: str) -> HubDefinition:
        workflow = restore_workflow(self._store.definitions.get_definition(definition_hash))
        return self.setdefault(definition_hash, HubDefinition(workflow))
