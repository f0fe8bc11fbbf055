"""The store's one row of metadata: its identity, its uptime and its total cost."""

from __future__ import annotations

from kxm_exec.base.clock import parse_iso
from kxm_exec.hub.store.session import Repository


class MetadataRepository(Repository):
    def read_identity(self) -> tuple[str, bool]:
        """Return the store's random id, and whether it was created as version 1."""
        store_id, is_migrated = self._execute("SELECT store_id, migrated FROM metadata").fetchone()
        return store_id, bool(is_migrated)

    def read_uptime(self) -> int | None:
        """Return the saved uptime, or None if no hub of this version has served the store."""
        uptime_ms: int | None = self._execute("SELECT uptime_ms FROM metadata").fetchone()[0]
        return uptime_ms

    def save_uptime(self, uptime_ms: int) -> None:
        self._execute(
            "UPDATE metadata SET uptime_ms = ?, offset_ms = ? WHERE id = 1",
            (uptime_ms, self._session.offset_ms),
        )

    def get_total_cost(self) -> float:
        """Return the cost of all runs, including purged ones."""
        return float(self._execute("SELECT total_cost FROM metadata").fetchone()[0])

    def read_last_activity_ms(self) -> int:
        """Return the latest time that a run or an agent records. This reads every run."""
        updated_field = self._dialect.get_field("updatedAt")
        query = f"SELECT max({updated_field}), (SELECT max(seen_ms) FROM agents) FROM runs"
        updated_at, seen_ms = self._execute(query).fetchone()
        updated_ms = parse_iso(updated_at) if updated_at else 0
        return max(self._session.last_seq // 1000, seen_ms or 0, updated_ms)
