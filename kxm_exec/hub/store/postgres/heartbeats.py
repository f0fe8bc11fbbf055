"""The agents' heartbeats, in a table that all processes read."""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping

from kxm_exec.base.database import Connection


class HeartbeatTable(MutableMapping[str, int]):
    """The uptime of each online agent's last request, by agent id."""

    def __init__(self, connection: Connection) -> None:
        self._execute = connection.execute

    def __getitem__(self, agent_id: str) -> int:
        query = "SELECT uptime_ms FROM heartbeats WHERE agent_id = ?"
        if row := self._execute(query, (agent_id,)).fetchone():
            return int(row[0])
        raise KeyError(agent_id)

    def __setitem__(self, agent_id: str, uptime_ms: int) -> None:
        query = (
            "INSERT INTO heartbeats VALUES (?, ?)"
            " ON CONFLICT (agent_id) DO UPDATE SET uptime_ms = excluded.uptime_ms"
        )
        self._execute(query, (agent_id, uptime_ms))

    def __delitem__(self, agent_id: str) -> None:
        self._execute("DELETE FROM heartbeats WHERE agent_id = ?", (agent_id,))

    def __iter__(self) -> Iterator[str]:
        return (row[0] for row in self._execute("SELECT agent_id FROM heartbeats"))

    def __len__(self) -> int:
        return int(self._execute("SELECT count(*) FROM heartbeats").fetchone()[0])

    def clear(self) -> None:
        self._execute("DELETE FROM heartbeats")
