"""Atomic file replacement."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from pathlib import Path


def write_atomic(
    path: Path,
    content: bytes,
    *,
    durable: bool = False,
    private: bool = False,
    before_replace: Callable[[Path], None] | None = None,
) -> None:
    """Atomically replace `path` with `content`, creating missing parent directories.

    A `private` file has mode 0600. A `durable` file is private, and is flushed to disk before this
    returns. `before_replace` receives the complete temporary file, and can raise to leave `path`
    unchanged. Raises `OSError` if the write fails.
    """
    private = private or durable
    path.parent.mkdir(mode=0o700 if private else 0o777, parents=True, exist_ok=True)
    temporary_path = path.with_name(f".kxm-{os.urandom(8).hex()}.tmp")
    try:
        temporary_path.touch(0o600 if private else 0o666, exist_ok=False)
        with temporary_path.open("wb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        if before_replace:
            before_replace(temporary_path)
        temporary_path.replace(path)
        if durable:
            _sync_directory(path.parent)
    finally:
        temporary_path.unlink(missing_ok=True)


def _sync_directory(directory: Path) -> None:
    # Windows cannot open a directory as a file.
    if sys.platform != "win32":
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
