"""The source provider that overlays the editor's unsaved buffers on the disk."""

from __future__ import annotations

import os
import stat
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from kxm_compile.base.source_files import DirectoryEntry, SourceProvider, StrPath


class BufferEntry(NamedTuple):
    """The directory entry of a buffer that has no file on disk."""

    name: str
    path: str

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return False

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return True

    def is_symlink(self) -> bool:
        return False


class BufferProvider(SourceProvider):
    """Reads `buffers` instead of their files, and records the path of every file that it reads."""

    def __init__(self, buffers: Mapping[Path, str]) -> None:
        self._buffers = buffers
        self.read_paths: set[Path] = set()

    def read_bytes(self, path: StrPath, max_bytes: int = -1) -> bytes:
        path = Path(path)
        self.read_paths.add(path)
        if path not in self._buffers:
            return super().read_bytes(path, max_bytes)
        # The parser reports a lone surrogate as invalid UTF-8.
        content = self._buffers[path].encode("utf-8", "surrogatepass")
        return content if max_bytes < 0 else content[:max_bytes]

    def list_directory(self, path: StrPath) -> Sequence[DirectoryEntry]:
        entries = {entry.name: entry for entry in super().list_directory(path)}
        for buffer_path in self._buffers:
            if buffer_path.parent == Path(path):
                entry = BufferEntry(buffer_path.name, os.fspath(buffer_path))
                entries.setdefault(entry.name, entry)
        return list(entries.values())

    def get_file_type(self, path: StrPath, *, follow_symlinks: bool = True) -> int:
        try:
            return super().get_file_type(path, follow_symlinks=follow_symlinks)
        except FileNotFoundError:
            if Path(path) in self._buffers:
                return stat.S_IFREG
            raise
