"""The agents that have registered, and the names that are reserved for their first registration."""

from __future__ import annotations

from dataclasses import astuple

from kxm_exec.hub.model.records import AgentRecord
from kxm_exec.hub.store.session import Repository

_MAX_LISTED_AGENTS = 1000
_SELECT_AGENTS = (
    "SELECT id, project, name, key_hash, presence, purpose, model, host, connected_ms, seen_ms"
    " FROM agents"
)
_SAVE_AGENT = """INSERT INTO agents VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT (id) DO UPDATE SET name = excluded.name, key_hash = excluded.key_hash,
    presence = excluded.presence, purpose = excluded.purpose, model = excluded.model,
    host = excluded.host, connected_ms = excluded.connected_ms, seen_ms = excluded.seen_ms"""


class AgentRepository(Repository):
    def save_agent(self, agent: AgentRecord) -> None:
        *columns, _worker_id = astuple(agent)
        row = (*columns, agent.name.lower())
        self._execute(_SAVE_AGENT, row)

    def get_agent(self, agent_id: str) -> AgentRecord | None:
        row = self._execute(f"{_SELECT_AGENTS} WHERE id = ?", (agent_id,)).fetchone()
        return AgentRecord(*row) if row else None

    def get_agent_by_name(self, project: str, name: str) -> AgentRecord | None:
        """Return the agent or the reservation with the case-insensitive `name`, or None."""
        query = f"{_SELECT_AGENTS} WHERE project = ? AND folded_name = ?"
        row = self._execute(query, (project, name.lower())).fetchone()
        return AgentRecord(*row) if row else None

    def list_online_agents(self, project: str) -> list[AgentRecord]:
        index = self._dialect.use_index("agents_online")
        query = f"{_SELECT_AGENTS} {index} WHERE project = ? AND presence = 'online'"
        return [AgentRecord(*row) for row in self._execute(query, (project,))]

    def list_recent_agents(self, project: str, limit: int) -> list[AgentRecord]:
        """Return up to `limit` registered agents, most recently seen first."""
        query = (
            f"{_SELECT_AGENTS} WHERE project = ? AND length(key_hash) > 0"
            " ORDER BY seen_ms DESC LIMIT ?"
        )
        return [AgentRecord(*row) for row in self._execute(query, (project, limit))]

    def list_operator_agents(self) -> list[AgentRecord]:
        """Return a bounded list of all projects' agents: online first, then most recently seen."""
        query = f"{_SELECT_AGENTS} ORDER BY presence = 'online' DESC, seen_ms DESC LIMIT ?"
        return [AgentRecord(*row) for row in self._execute(query, (_MAX_LISTED_AGENTS,))]

    def list_online_agent_ids(self) -> list[str]:
        index = self._dialect.use_index("agents_online")
        query = f"SELECT id FROM agents {index} WHERE presence = 'online'"
        return [row[0] for row in self._execute(query)]

    def list_key_hashes(self) -> set[bytes]:
        return {row[0] for row in self._execute("SELECT key_hash FROM agents")}

    def mark_all_offline(self) -> None:
        self._execute("UPDATE agents SET presence = 'offline' WHERE presence = 'online'")
