"""The workers that share an agent's name, and their leases. All times are in uptime."""

from __future__ import annotations

from kxm_exec.hub.store.session import Repository


class PoolRepository(Repository):
    def save_worker(self, agent_id: str, worker_id: str, key_hash: bytes, expires_ms: int) -> None:
        query = (
            "INSERT INTO workers VALUES (?, ?, ?, ?) ON CONFLICT (agent_id, id)"
            " DO UPDATE SET key_hash = excluded.key_hash, expires_ms = excluded.expires_ms"
        )
        self._execute(query, (agent_id, worker_id, key_hash, expires_ms))

    def renew_worker(self, agent_id: str, worker_id: str, expires_ms: int) -> None:
        query = "UPDATE workers SET expires_ms = ? WHERE agent_id = ? AND id = ?"
        self._execute(query, (expires_ms, agent_id, worker_id))

    def find_worker_id(self, agent_id: str, key_hash: bytes) -> str | None:
        """Return the worker that has `key_hash`, or None."""
        query = "SELECT id FROM workers WHERE agent_id = ? AND key_hash = ?"
        row = self._execute(query, (agent_id, key_hash)).fetchone()
        return row[0] if row else None

    def get_expiry_times(self, agent_id: str) -> dict[str, int]:
        """Return when each worker's membership expires, by worker id."""
        query = "SELECT id, expires_ms FROM workers WHERE agent_id = ?"
        return dict(self._execute(query, (agent_id,)).fetchall())

    def delete_worker(self, agent_id: str, worker_id: str) -> None:
        self._execute("DELETE FROM workers WHERE agent_id = ? AND id = ?", (agent_id, worker_id))

    def get_lease_holder(self, agent_id: str, scope: str) -> str | None:
        """Return the last worker that leased `scope`, which may have left the pool, or None."""
        query = "SELECT worker_id FROM leases WHERE agent_id = ? AND scope = ?"
        row = self._execute(query, (agent_id, scope)).fetchone()
        return row[0] if row else None

    def save_lease(self, agent_id: str, scope: str, worker_id: str, granted_ms: int) -> None:
        query = (
            "INSERT INTO leases VALUES (?, ?, ?, ?) ON CONFLICT (agent_id, scope)"
            " DO UPDATE SET worker_id = excluded.worker_id, granted_ms = excluded.granted_ms"
        )
        self._execute(query, (agent_id, scope, worker_id, granted_ms))

    def delete_lease(self, agent_id: str, scope: str, worker_id: str) -> None:
        query = "DELETE FROM leases WHERE agent_id = ? AND scope = ? AND worker_id = ?"
        self._execute(query, (agent_id, scope, worker_id))

    def delete_old_leases(self, agent_id: str, before_ms: int) -> None:
        query = "DELETE FROM leases WHERE agent_id = ? AND granted_ms < ?"
        self._execute(query, (agent_id, before_ms))
