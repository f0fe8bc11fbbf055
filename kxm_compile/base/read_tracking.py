"""Records the file reads that a result depends on, and checks later whether they still hold."""

from __future__ import annotations

import hashlib
import os
import stat
from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial
from typing import Any, TypeVar

from kxm_compile.base import source_files
from kxm_compile.base.source_files import DirectoryEntry, SourceProvider, StrPath

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


Read = tuple[str, str, tuple[tuple[str, Any], ...], Hashable]
"""One call of a `SourceProvider`: its method, portable path, options, and a summary of its result.

A plain tuple is several times faster to pickle than a named one.
"""

Reads = frozenset["Read | Reads"]
"""A set contains the sets of the results that it used, which are then stored and checked once."""


class _RecordingProvider(SourceProvider):
    def __init__(self, base: SourceProvider) -> None:
        self.base = base
        self.reads: set[Read | Reads] = set()

    def read_bytes(self, path: StrPath, max_bytes: int = -1) -> bytes:
        content: bytes = self.record_call("read_bytes", path, max_bytes=max_bytes)
        return content

    def list_directory(self, path: StrPath) -> Sequence[DirectoryEntry]:
        entries: Sequence[DirectoryEntry] = self.record_call("list_directory", path)
        return entries

    def get_file_type(self, path: StrPath, *, follow_symlinks: bool = True) -> int:
        file_type: int = self.record_call("get_file_type", path, follow_symlinks=follow_symlinks)
        return file_type

    def record_call(self, method: str, path: StrPath, **options: Any) -> Any:
        call = method, get_portable_name(path), tuple(options.items())
        try:
            result = getattr(self.base, method)(path, **options)
        except OSError as error:
            self.reads.add((*call, _summarize_error(error)))
            raise
        self.reads.add((*call, _summarize_result(result)))
        return result


def get_portable_name(path: StrPath) -> str:
    """Return `path` relative to the working directory if it is inside it, or else unchanged.

    A stored result with such names also applies to a copy of the tree.
    """
    name, working_directory = os.fspath(path), os.getcwd()  # noqa: PTH109 - Path is slower
    return os.curdir if name == working_directory else name.removeprefix(working_directory + os.sep)


def record_reads(function: Callable[[], T]) -> tuple[T, Reads]:
    """Return the result of `function` and its reads, which an enclosing recording does not get."""
    provider = _RecordingProvider(_get_base_provider())
    with source_files.use_provider(provider):
        return function(), frozenset(provider.reads)


def add_reads(reads: Reads) -> None:
    """Add `reads` to the enclosing recording, if there is one."""
    provider = source_files.get_provider()
    if isinstance(provider, _RecordingProvider):
        provider.reads.add(reads)


def cache_with_reads(function: Callable[[K], T]) -> Callable[[K], T]:
    """Return `function` memoized. Every call adds the first call's reads to the recording."""
    record_call = cache(lambda argument: record_reads(partial(function, argument)))

    def get_result(argument: K) -> T:
        result: T
        result, reads = record_call(argument)
        add_reads(reads)
        return result

    return get_result


class ReadVerifier:
    """Repeats recorded reads. It checks each set of reads at most once."""

    def __init__(self) -> None:
        self.is_current: Callable[[Reads], bool] = cache(self._check_reads)
        """Return whether repeating a set of reads gives the recorded results."""

    def _check_reads(self, reads: Reads) -> bool:
        for read in reads:
            if not (self.is_current(read) if isinstance(read, frozenset) else _check_read(read)):
                return False
        return True


def _check_read(read: Read) -> bool:
    method, path, options, summary = read
    provider = _get_base_provider()
    try:
        # Reading a pipe would consume it, or block.
        if method == "read_bytes" and provider.get_file_type(path) != stat.S_IFREG:
            return False
        return summary == _summarize_result(getattr(provider, method)(path, **dict(options)))
    except OSError as error:
        return summary == _summarize_error(error)


def _get_base_provider() -> SourceProvider:
    """Return the current provider without its recording."""
    provider = source_files.get_provider()
    return provider.base if isinstance(provider, _RecordingProvider) else provider


def _summarize_error(error: OSError) -> Hashable:
    return "error", error.errno


def _summarize_result(result: bytes | int | Sequence[DirectoryEntry]) -> Hashable:
    if isinstance(result, int):
        return result
    if not isinstance(result, bytes):
        result = ascii(sorted(map(_describe_entry, result))).encode()
    return hashlib.sha256(result).digest()


def _describe_entry(entry: DirectoryEntry) -> tuple[str, bool, bool, bool]:
    if entry.is_symlink():
        path = entry.path
        return entry.name, True, source_files.is_directory(path), source_files.is_file(path)
    return entry.name, False, entry.is_dir(), entry.is_file()
