"""The handler of `kxm runs status`."""

from __future__ import annotations

from kxm_exec.cli.framework.output import print_result
from kxm_exec.cli.runs.formatting import format_run_status
from kxm_exec.queries.runtime_runs import get_run_detail
from kxm_exec.runtime import Runtime


def print_run_status(run_id: str) -> None:
    run = get_run_detail(Runtime(read_only=True), run_id)
    print_result(format_run_status(run), run=run.to_json())
