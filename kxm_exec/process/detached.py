"""Starts one of the toolkit's own modules in a process that outlives this one."""

from __future__ import annotations

import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

from kxm_exec.process.bindings import remove_caller_bindings


def spawn_module(
    module_name: str, arguments: Sequence[str], log_path: Path, pass_fds: Sequence[int] = ()
) -> None:
    """Run `module_name` in a new session, appending its output to `log_path`. Raises `OSError`."""
    log_path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with log_path.open("ab") as log_file:
        process = subprocess.Popen(
            # -P keeps the project's files from shadowing our modules.
            [sys.executable, "-Pm", module_name, *arguments],
            env=remove_caller_bindings(os.environ),
            stdin=subprocess.DEVNULL,
            stdout=log_file,
            stderr=log_file,
            pass_fds=pass_fds,
            start_new_session=True,
        )
    threading.Thread(target=process.wait, daemon=True).start()
