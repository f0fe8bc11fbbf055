"""The `kxm` command.

Each package declares its commands in `commands.py`, which imports only click and the framework.
A declaration names its handler, whose module is imported when the command runs.
"""

import gc


def main() -> None:
    """Run the command in `sys.argv`, and exit with its exit code."""
    # Most commands are short-lived, and garbage collection would only slow their imports.
    gc.set_threshold(100_000, 20, 20)
    from kxm_exec.cli.root import kxm

    try:
        kxm(prog_name="kxm")
    finally:
        gc.freeze()  # Skips the full collection at interpreter shutdown.
