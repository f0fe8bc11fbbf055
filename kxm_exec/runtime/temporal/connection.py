"""A blocking client for the workflows of runs. Its calls run on one background event loop."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine
from datetime import timedelta
from functools import cache, cached_property
from threading import Thread
from typing import Any, TypeVar

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest, DescribeTaskQueueRequest
from temporalio.client import (
    Client,
    WorkflowExecutionStatus,
    WorkflowFailureError,
    WorkflowQueryFailedError,
    WorkflowQueryRejectedError,
    WorkflowUpdateFailedError,
    WorkflowUpdateRPCTimeoutOrCancelledError,
)
from temporalio.common import QueryRejectCondition, WorkflowIDReusePolicy
from temporalio.converter import DataConverter
from temporalio.envconfig import ClientConfig
from temporalio.exceptions import ApplicationError, WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from kxm_compile.base.errors import KxmError
from kxm_exec.runtime.temporal.messages import (
    STALE_JOURNAL,
    WORKFLOW_TYPE,
    ActivityReport,
    CommitRange,
    JournalPage,
    RunInput,
)
from kxm_exec.runtime.temporal.payloads import RemotePayloadCodec
from kxm_exec.runtime.temporal.remote import RunRemote

DEFAULT_ADDRESS = "localhost:7233"
_READ_TIMEOUT = timedelta(seconds=10)
_WRITE_TIMEOUT = timedelta(seconds=60)
_MAX_QUERY_TIMEOUT_COUNT = 4
_TIMEOUT_CODES = (RPCStatusCode.CANCELLED, RPCStatusCode.DEADLINE_EXCEEDED)
_OPEN_STATUSES = (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)
_T = TypeVar("_T")


@cache
def get_event_loop() -> asyncio.AbstractEventLoop:
    """Return the process's background event loop."""
    loop = asyncio.new_event_loop()
    Thread(target=loop.run_forever, name="temporal", daemon=True).start()
    return loop


class Connection:
    """Connects on first use. Methods raise `temporal_unavailable`."""

    def __init__(self, remote: RunRemote, task_queue: str) -> None:
        self.task_queue = task_queue
        self._converter = DataConverter(payload_codec=RemotePayloadCodec(remote))
        self._options = ClientConfig.load_client_connect_config()
        self.address = self._options.setdefault("target_host", DEFAULT_ADDRESS)

    @cached_property
    def client(self) -> Client:
        try:
            return self._await_call(Client.connect(**self._options, data_converter=self._converter))
        except (RuntimeError, ValueError) as error:
            message = (
                f"cannot connect to Temporal at {self.address}; start it, or set TEMPORAL_ADDRESS"
                f" ({error})"
            )
            raise KxmError("temporal_unavailable", message) from None

    def check_namespace(self) -> None:
        """Check that the server accepts this client's credentials and has its namespace."""
        request = DescribeNamespaceRequest(namespace=self.client.namespace)
        self._await_call(
            self.client.workflow_service.describe_namespace(request, timeout=_READ_TIMEOUT)
        )

    def start_workflow(self, run_id: str, run_input: RunInput) -> None:
        """Start the run's workflow, unless it has been started."""
        call = self.client.start_workflow(
            WORKFLOW_TYPE,
            run_input,
            id=run_id,
            task_queue=self.task_queue,
            id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            rpc_timeout=_WRITE_TIMEOUT,
        )
        try:
            self._await_call(call)
        except WorkflowAlreadyStartedError:
            return

    def read_commits(self, run_id: str, start: int) -> JournalPage:
        """Return a page of the journal, from commit index `start` on. Also raises `run_ended`."""
        return self._await_call(self._query_commits(self.client, run_id, start))

    def append_commits(self, run_id: str, commit_range: CommitRange) -> bool:
        """Append to the journal. Returns False if it has ended or grown past the range's start."""
        return self._await_call(self._update_commits(self.client, run_id, commit_range))

    def report_progress(self, run_id: str, report: ActivityReport) -> None:
        """Send an activity's commits. They are durable when this returns."""
        handle = self.client.get_workflow_handle(run_id)
        self._await_call(handle.signal("report_progress", report, rpc_timeout=_READ_TIMEOUT))

    def await_result(self, run_id: str, timeout_seconds: float) -> bool:
        """Wait for the workflow to close. Returns False if it has not, after `timeout_seconds`."""
        result = self.client.get_workflow_handle(run_id).result()
        try:
            self._await_call(asyncio.wait_for(result, timeout_seconds))
        except TimeoutError:
            return False
        return True

    async def _query_commits(self, client: Client, run_id: str, start: int) -> JournalPage:
        timeout_count = 0
        while True:
            try:
                page: JournalPage = await client.get_workflow_handle(run_id).query(
                    "read_commits",
                    start,
                    result_type=JournalPage,
                    reject_condition=QueryRejectCondition.NOT_COMPLETED_CLEANLY,
                    rpc_timeout=_READ_TIMEOUT,
                )
            except WorkflowQueryRejectedError as error:
                if error.status not in _OPEN_STATUSES:
                    raise _build_terminated_error(run_id) from None
            except RPCError as error:
                # A worker that loses its network or is suspended leaves polls open. Each of them
                # consumes one task, so another worker answers a later query.
                timeout_count += 1
                can_retry = (
                    error.status in _TIMEOUT_CODES and timeout_count < _MAX_QUERY_TIMEOUT_COUNT
                )
                if not (can_retry and await self._has_pollers(client)):
                    raise
            else:
                return page

    async def _update_commits(self, client: Client, run_id: str, commit_range: CommitRange) -> bool:
        while True:
            try:
                await client.get_workflow_handle(run_id).execute_update(
                    "append_commits", commit_range, rpc_timeout=_WRITE_TIMEOUT
                )
            except WorkflowUpdateFailedError as error:
                if isinstance(error.cause, ApplicationError) and error.cause.type == STALE_JOURNAL:
                    return False
                raise self._build_error(str(error.cause)) from None
            except RPCError as error:
                if error.status != RPCStatusCode.NOT_FOUND:
                    raise
                # The execution closed before it accepted the update, but may have a successor.
                latest = await client.get_workflow_handle(run_id).describe(
                    rpc_timeout=_READ_TIMEOUT
                )
                if latest.status not in _OPEN_STATUSES:
                    return False
            else:
                return True

    async def _has_pollers(self, client: Client) -> bool:
        """Return whether a worker has polled the task queue in the last few minutes."""
        request = DescribeTaskQueueRequest(
            namespace=client.namespace,
            task_queue=TaskQueue(name=self.task_queue),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
        )
        response = await client.workflow_service.describe_task_queue(request, timeout=_READ_TIMEOUT)
        return bool(response.pollers)

    def _await_call(self, call: Coroutine[Any, Any, _T]) -> _T:
        try:
            return asyncio.run_coroutine_threadsafe(call, get_event_loop()).result()
        except RPCError as error:
            is_missing = error.status == RPCStatusCode.NOT_FOUND
            raise self._build_error(error.message, is_missing) from None
        except (
            WorkflowFailureError,
            WorkflowQueryFailedError,
            WorkflowUpdateRPCTimeoutOrCancelledError,
        ) as error:
            raise self._build_error(str(error)) from None

    def _build_error(self, cause: str, is_missing: bool = False) -> KxmError:
        hint = f"check that it is running, and that `kxm runtime worker` serves `{self.task_queue}`"
        if is_missing:
            hint = "check TEMPORAL_ADDRESS and TEMPORAL_NAMESPACE"
        message = f"a request to Temporal at {self.address} failed ({cause}); {hint}"
        return KxmError("temporal_unavailable", message, isMissing=is_missing)


def _build_terminated_error(run_id: str) -> KxmError:
    message = (
        f"the workflow of run {run_id} was terminated in Temporal; its checkpoints are"
        f" under refs/kxm/{run_id}/commits on the remote"
    )
    return KxmError("run_ended", message, isMissing=True)
