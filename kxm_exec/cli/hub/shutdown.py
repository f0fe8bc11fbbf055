"""The handler of `kxm hub stop`."""

import sys

from kxm_compile.base.errors import KxmError
from kxm_compile.base.terminal import escape_controls
from kxm_exec.base.hub_workspace import HubWorkspace
from kxm_exec.cli.framework.options import get_workspace_option, is_dry_run
from kxm_exec.cli.framework.output import ExitCode, print_result
from kxm_exec.process.pid_files import read_pid_files, stop_processes


def stop_hub_and_workers(wait_ms: int) -> None:
    """Stop the processes, and exit 1 if one outlives `wait_ms`. Raises `no_pid_files`."""
    workspace = HubWorkspace(get_workspace_option())
    live_records, stale_file_names = [], []
    for path, record in read_pid_files(workspace).items():
        if record and record.is_alive:
            live_records.append(record)
            continue
        stale_file_names.append(path.name)
        if not is_dry_run():
            path.unlink(missing_ok=True)
    if not live_records:
        message = f"no hub or worker is running in {workspace.root}"
        raise KxmError("no_pid_files", message, ignored=stale_file_names)
    requested_names = [str(record) for record in live_records]
    if is_dry_run():
        text = escape_controls(f"would stop {', '.join(requested_names)}")
        print_result(text, dryRun=True, requested=requested_names, ignored=stale_file_names)
        return
    timed_out_names = [str(record) for record in stop_processes(live_records, wait_ms / 1000)]
    stopped_names = [name for name in requested_names if name not in timed_out_names]
    lines = [f"stopped {name}" for name in stopped_names]
    lines += [f"{name} has not exited yet" for name in timed_out_names]
    print_result(
        "\n".join(map(escape_controls, lines)),
        ok=not timed_out_names,
        requested=requested_names,
        stopped=stopped_names,
        timedOut=timed_out_names,
        ignored=stale_file_names,
    )
    if timed_out_names:
        sys.exit(ExitCode.FAILED)
