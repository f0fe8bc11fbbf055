"""The entry point of a detached driver. `background.spawn_driver` passes its arguments."""

from __future__ import annotations

import os
import sys

from kxm_compile.base.errors import KxmError
from kxm_exec.runtime.api.runtime import Runtime
from kxm_exec.runtime.engine.signals import capture_stop_signals


def main() -> None:
    project_root, run_id, lock_descriptor, wait = sys.argv[1:]
    lock = os.fdopen(int(lock_descriptor), "ab", buffering=0)
    try:
        with capture_stop_signals() as received_signals:
            run = Runtime(project_root).open(run_id)
            run.drive(wait=bool(wait), should_stop=lambda: bool(received_signals), lock=lock)
    except (KxmError, OSError) as error:
        sys.exit(f"the background driver stopped: {error}")


if __name__ == "__main__":
    main()
