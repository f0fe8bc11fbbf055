"""Resolves the coordinator and the peers that a definition names to agent ids."""

from __future__ import annotations

from kxm_exec.hub.model.definition import HubDefinition
from kxm_exec.hub.model.errors import HttpError
from kxm_exec.hub.model.records import AgentRecord
from kxm_exec.hub.services import agents
from kxm_exec.hub.services.context import HubContext


class ParticipantResolver:
    """Resolves the agents of one new run. Only `save_reservations` writes to the store.

    Neither GitHub nor a schedule redelivers, so their starts must not fail because an agent has
    never registered. They reserve an id, which the first registration of that name receives.
    """

    def __init__(self, hub: HubContext, definition: HubDefinition) -> None:
        self._hub = hub
        self._definition = definition
        self._reservations: dict[str, AgentRecord] = {}
        """By lowercase name."""

    def resolve_coordinator(self) -> AgentRecord:
        """Return the coordinator. Raises a 409 `HttpError` if it is unavailable."""
        hub, graph = self._hub, self._definition.graph
        if cached_agent := hub.coordinators.get(self._definition.hash):
            return cached_agent
        agent = self._find_or_reserve_agent(graph.coordinator)
        if not agent:
            message = (
                f"the coordinator {graph.coordinator} has never registered in"
                f" {self._definition.webhook.project}; start it, then redeliver"
            )
            raise HttpError(409, "workflow_target_unavailable", message)
        # A reservation is not cached, because the start may still be rejected.
        if agent.has_registered:
            hub.add_commit_hook(hub.coordinators.setdefault, self._definition.hash, agent)
        return agent

    def resolve_producers(self, coordinator_id: str) -> dict[str, dict[str, list[dict[str, str]]]]:
        """Return the eligible peers by stage id and evidence key. Raises a 409 `HttpError`."""
        producers: dict[str, dict[str, list[dict[str, str]]]] = {}
        for (stage_id, key), quorum in self._definition.quorums.items():
            policy_label, peers = f"the peer policy for {key} at stage {stage_id}", {}
            for selector in quorum.eligible:
                peer = self._find_or_reserve_agent(selector)
                if not peer:
                    message = f"{policy_label} names {selector}, which has never registered"
                    raise HttpError(409, "workflow_target_unavailable", message)
                if peer.id == coordinator_id:
                    message = f"{policy_label} names the coordinator, which cannot be its own peer"
                    raise HttpError(409, "workflow_evidence_policy_invalid", message)
                peers[peer.id] = {"id": peer.id, "name": peer.name}
            if len(peers) < quorum.minimum:
                message = (
                    f"{policy_label} requires {quorum.minimum} distinct agents,"
                    f" but lists {len(peers)}"
                )
                raise HttpError(409, "workflow_evidence_policy_unresolvable", message)
            producers.setdefault(stage_id, {})[key] = list(peers.values())
        return producers

    def save_reservations(self) -> None:
        for agent in self._reservations.values():
            self._hub.store.agents.save_agent(agent)

    def _find_or_reserve_agent(self, selector: str) -> AgentRecord | None:
        webhook = self._definition.webhook
        agent = agents.find_agent(self._hub, webhook.project, selector)
        can_reserve = webhook.source == "github" or webhook.schedule
        if agent or not can_reserve or not agents.is_registrable_name(selector):
            return agent
        if saved_reservation := self._hub.store.agents.get_agent_by_name(webhook.project, selector):
            return saved_reservation
        reservation = agents.build_reservation(webhook.project, selector)
        return self._reservations.setdefault(selector.lower(), reservation)
