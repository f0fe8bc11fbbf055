"""Tracks the agents' open event streams and their pending frames."""

from __future__ import annotations

import asyncio

import orjson

from kxm_exec.hub.model.records import AgentRecord, Json

_MAX_PENDING_FRAMES = 5000
_MAX_STREAMS_PER_AGENT = 8


def encode_frame(event: str, data: Json) -> bytes:
    """Return one server-sent event."""
    return b"event: %s\ndata: %s\n\n" % (event.encode(), orjson.dumps(data))


class EventListener:
    """One stream's pending frames. New messages are not buffered, but read from the store."""

    def __init__(self, agent: AgentRecord) -> None:
        self.agent = agent
        self.frames: list[bytes] = []
        self.has_new_messages = True
        self.is_closed = False
        self.wakeup = asyncio.Event()

    def push_frame(self, frame: bytes) -> None:
        self.frames.append(frame)
        self.is_closed |= len(self.frames) > _MAX_PENDING_FRAMES
        self.wakeup.set()

    def close(self) -> None:
        self.is_closed = True
        self.wakeup.set()


class ListenerRegistry:
    def __init__(self) -> None:
        self._by_agent: dict[str, list[EventListener]] = {}
        self._is_stopping = False

    def add_listener(self, listener: EventListener) -> None:
        listeners = self._by_agent.setdefault(listener.agent.id, [])
        listeners.append(listener)
        # Each worker of a pool has a limit of its own.
        siblings = [item for item in listeners if item.agent.worker_id == listener.agent.worker_id]
        if self._is_stopping or len(siblings) > _MAX_STREAMS_PER_AGENT:
            listeners.remove(siblings[0])
            siblings[0].close()

    def remove_listener(self, listener: EventListener) -> None:
        listeners = self._by_agent.get(listener.agent.id, [])
        if listener in listeners:
            listeners.remove(listener)
        if not listeners:
            self._by_agent.pop(listener.agent.id, None)

    def notify_new_message(self, agent_id: str) -> None:
        for listener in self._by_agent.get(agent_id, ()):
            listener.has_new_messages = True
            listener.wakeup.set()

    def publish_message_event(self, agent_id: str, event: str, message: Json) -> None:
        for listener in self._by_agent.get(agent_id, ()):
            listener.push_frame(encode_frame(event, {"type": event, "message": message}))

    def broadcast_presence(self, agent: Json) -> None:
        frame = encode_frame("presence", {"type": "presence", "agent": agent})
        for agent_id, listeners in self._by_agent.items():
            for listener in listeners:
                if listener.agent.project == agent["project"] and agent_id != agent["id"]:
                    listener.push_frame(frame)

    def close_agent_streams(self, agent_id: str) -> None:
        for listener in self._by_agent.pop(agent_id, ()):
            listener.close()

    def close_all_streams(self) -> None:
        """Close current and future streams, so that a reconnecting client cannot delay shutdown."""
        self._is_stopping = True
        self.close_current_streams()

    def close_current_streams(self) -> None:
        for agent_id in list(self._by_agent):
            self.close_agent_streams(agent_id)
