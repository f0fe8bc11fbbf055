"""The interface between the services and a store: repositories, and transactions over them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, MutableMapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from kxm_exec.base.database import ErrorTranslator
from kxm_exec.base.run_statistics import RowValues
from kxm_exec.hub.model.records import RunRecord
from kxm_exec.hub.store.repositories.agents import AgentRepository
from kxm_exec.hub.store.repositories.definitions import DefinitionRepository
from kxm_exec.hub.store.repositories.deliveries import DeliveryRepository
from kxm_exec.hub.store.repositories.journal import JournalRepository
from kxm_exec.hub.store.repositories.messages import MessageRepository
from kxm_exec.hub.store.repositories.metadata import MetadataRepository
from kxm_exec.hub.store.repositories.outbox import OutboxRepository
from kxm_exec.hub.store.repositories.pools import PoolRepository
from kxm_exec.hub.store.repositories.run_lists import RunListRepository
from kxm_exec.hub.store.repositories.runs import RunRepository
from kxm_exec.hub.store.repositories.schedules import ScheduleRepository
from kxm_exec.hub.store.session import Session

HubEvent = tuple[str, Sequence[Any]]
"""A key of `HubContext.event_handlers`, and the handler's JSON arguments."""


class SharedState(NamedTuple):
    """What the processes of a shared store had committed when a transaction began."""

    uptime_ms: int | None
    offset_ms: int
    events: list[HubEvent]
    """Those that this process has not seen, in commit order."""


class UnitOfWork(ErrorTranslator, ABC):
    """Writing transactions are serial, and their reads include their own writes.

    Nothing is durable until `commit` returns. Methods raise one of `DRIVER_ERRORS`, and a failed
    write may be reported as late as the commit.
    """

    engine: str
    """The `storage` field of `GET /ready`."""
    is_shared: bool
    """Whether other processes write to the store, so that `begin` may block."""
    last_seen_uptimes: MutableMapping[str, int]
    """The uptime of each online agent's last request, by agent id."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.agents = AgentRepository(session)
        self.definitions = DefinitionRepository(session)
        self.deliveries = DeliveryRepository(session)
        self.journal = JournalRepository(session)
        self.messages = MessageRepository(session)
        self.metadata = MetadataRepository(session)
        self.outbox = OutboxRepository(session)
        self.pools = PoolRepository(session)
        self.run_lists = RunListRepository(session)
        self.runs = RunRepository(session)
        self.schedules = ScheduleRepository(session)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit the enclosed writes, unless an exception is raised. Raises `StoreError`."""
        with self.translate_errors():
            self.begin()
            try:
                yield
                self.commit()
            except BaseException:
                self.rollback()
                raise

    def commit(self) -> None:
        self.session.flush_inserts()
        self._commit_transaction()

    def rollback(self) -> None:
        self.session.discard_inserts()
        self._roll_back_transaction()

    @property
    def change_count(self) -> int:
        """A counter that each write of a transaction increases, and a flush does not."""
        return self._count_executed_changes() + self.session.buffered_row_count

    @abstractmethod
    def begin(self, *, writing: bool = True) -> SharedState | None:
        """Start a transaction. A shared store returns the others' changes to a writer."""

    @abstractmethod
    def _commit_transaction(self) -> None: ...

    @abstractmethod
    def _roll_back_transaction(self) -> None: ...

    @abstractmethod
    def _count_executed_changes(self) -> int: ...

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def read_statistics(
        self, period: range, workflows: Sequence[str] | None
    ) -> Iterable[RowValues]:
        """Yield the rows of `workflows`, or of all, that ended in `period`. Raises `StoreError`."""

    @abstractmethod
    def has_other_processes(self) -> bool:
        """Return whether another hub serves the store."""

    @abstractmethod
    def claim_due_exports(self, now_iso: str, limit: int) -> list[RunRecord]:
        """Return the runs of `list_due_exports`, and withhold them from other processes."""

    @abstractmethod
    def add_event(self, event: HubEvent) -> None:
        """Send `event` to the other processes, if the transaction commits."""

    @abstractmethod
    def delete_old_events(self) -> None:
        """Apply the retention of events."""

    @abstractmethod
    async def watch_events(self, on_event: Callable[[], object]) -> None:
        """Call `on_event` whenever another process has committed events."""
