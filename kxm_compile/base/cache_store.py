"""The files of the result cache: private, checksummed, replaced atomically and bounded in size."""

from __future__ import annotations

import hashlib
import os
import pickle
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from kxm_compile.base.files import write_atomic
from kxm_compile.base.resources import get_resource_directory

MAX_CACHE_BYTES = 64 * 1024 * 1024
MAX_CACHE_FILES = 256
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_LIBRARIES = ("croniter", "jsonschema", "jsonschema_rs", "lark", "networkx", "orjson", "yaml")


class CacheFile:
    """The file for `key` in `directory`. Other builds of the toolkit use other files."""

    def __init__(self, directory: Path, key: object) -> None:
        identity = ascii((key, sys.version, _list_program_files()))
        self._path = directory / hashlib.sha256(identity.encode()).hexdigest()

    def load_value(self) -> Any:
        """Return the stored value, or None if the file is missing, damaged or not private."""
        try:
            if not _is_private(self._path.parent):
                return None
            content = self._path.read_bytes()
        except OSError:
            return None
        checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        if checksum != self._compute_checksum(payload):
            return None
        with suppress(OSError):
            os.utime(self._path)  # Eviction removes the least recently used files.
        return pickle.loads(payload)

    def store_value(self, value: object) -> None:
        """Store `value` and evict old files. Does nothing if the directory is unusable."""
        payload = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        directory = self._path.parent
        with suppress(OSError):
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            if _is_private(directory) and len(payload) < MAX_CACHE_BYTES:
                write_atomic(self._path, self._compute_checksum(payload) + payload, private=True)
                _evict_files(directory)

    def _compute_checksum(self, payload: bytes) -> bytes:
        return hashlib.sha256(self._path.name.encode() + payload).digest()


def _is_private(directory: Path) -> bool:
    """Return whether only this user can access `directory`, which unpickling requires."""
    status = directory.stat()
    return sys.platform == "win32" or (status.st_uid == os.getuid() and not status.st_mode & 0o077)


def _evict_files(directory: Path) -> None:
    files = [(path, path.stat()) for path in directory.iterdir()]
    files.sort(key=lambda file: file[1].st_mtime_ns, reverse=True)
    total_bytes = 0
    for index, (path, status) in enumerate(files):
        total_bytes += status.st_size
        if index >= MAX_CACHE_FILES or total_bytes > MAX_CACHE_BYTES:
            path.unlink(missing_ok=True)


def _list_program_files() -> list[tuple[str, int, int]]:
    """Return the path, size and modification time of the compiler's files and libraries.

    The version number alone is the same for different commits.
    """
    paths = [spec.origin for spec in map(find_spec, _LIBRARIES) if spec and spec.origin]
    for root in {Path(__file__).parents[1], *map(get_resource_directory, ("schemas", "grammar"))}:
        for directory, subdirectories, names in os.walk(root):
            subdirectories[:] = set(subdirectories) - {"__pycache__"}
            paths += [f"{directory}{os.sep}{name}" for name in names]
    statuses = zip(paths, map(os.stat, paths), strict=True)
    return sorted((path, status.st_size, status.st_mtime_ns) for path, status in statuses)
