"""The handlers of `kxm gate signal` and `kxm gate degrade`, which accept runs of both planes.

Each plane's implementation is imported only for that plane's runs.
"""

from __future__ import annotations

from typing import Any

from kxm_exec.queries.routing import is_runtime_run


def send_signal(run_id: str, status: str, **arguments: Any) -> None:
    if is_runtime_run(run_id):
        from kxm_exec.cli.runs.inputs import signal_runtime_run

        signal_runtime_run(run_id, outcome=status, **arguments)
    else:
        from kxm_exec.cli.hub.webhooks import signal_hub_run

        signal_hub_run(run_id, status=status, **arguments)


def degrade_quorum(
    run_id: str, stage: str, requirement: str, reason: str, attempt: int | None
) -> None:
    if is_runtime_run(run_id):
        from kxm_exec.cli.runs.inputs import degrade_runtime_quorum

        degrade_runtime_quorum(run_id, stage, requirement, reason, attempt)
    else:
        from kxm_exec.cli.hub.admin import degrade_hub_quorum

        degrade_hub_quorum(run_id, stage, requirement, reason, attempt)
