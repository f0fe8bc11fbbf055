"""Advisory file locks."""

from pathlib import Path
from typing import BinaryIO


def try_lock_file(path: Path, *, shared: bool = False) -> BinaryIO | None:
    """Return `path` opened and locked, or None if a conflicting lock is held.

    Closing the file releases the lock, and so does the exit of the process.
    """
    import fcntl  # Imported here, because hub clients also import this module on Windows.

    path.parent.mkdir(mode=0o700, exist_ok=True)
    file = path.open("ab", buffering=0)
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file
