"""Lists the files of a Git index or revision. Git filters them, because there may be 100,000."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from kxm_compile.base.errors import KxmError

_SYMLINK_MODE = "120000"
# In a SHA-1 and in a SHA-256 repository.
_EMPTY_BLOB_PREFIXES = ("e69de29bb2d1d643", "473a0f4c3be8a936")
_DIFF_OPTIONS = ("-z", "--no-renames", "--ignore-submodules=none")
# Some Git clients set these for hooks, which would change the meaning of our pathspecs.
_PATHSPEC_VARIABLES = {
    f"GIT_{mode}_PATHSPECS": "0" for mode in ("LITERAL", "GLOB", "NOGLOB", "ICASE")
}
# Git compares each file with each pathspec.
_MAX_PATHSPECS = 20


class TreeEntry(NamedTuple):
    """A file of an index or a revision."""

    name: str
    mode: str
    object_id: str
    is_compared: bool
    """Whether Git compares it with the working tree: not if it is sparse or assumed unchanged."""

    @classmethod
    def from_record(cls, record: str) -> TreeEntry:
        """Return the entry for a record of `GitTree`. Raises `KxmError` for a merge conflict."""
        header, _, name = record.partition("\t")
        tag, mode, object_id, stage = header.split()
        if stage != "0":
            raise KxmError(
                "git_failed", f"{name} has a merge conflict; resolve it and run `git add`"
            )
        return cls(name, mode, object_id, tag == "H")

    @property
    def is_symlink(self) -> bool:
        return self.mode == _SYMLINK_MODE


class GitTree:
    """The files of `revision`, or of the index if it is None. Each method raises `KxmError`."""

    def __init__(self, working_tree: Path, revision: str | None) -> None:
        self._working_tree = working_tree
        self._revision = revision

    def list_records(self, pathspecs: Sequence[str]) -> list[str]:
        """Return the files that match `pathspecs`, in the format of `git ls-files --stage -v`."""
        if not self._revision:
            return self._read_fields("ls-files", "-z", "--stage", "-v", "--", *pathspecs)
        trees = self._empty_tree, "--end-of-options", self._revision
        fields = self._read_fields("diff-tree", *_DIFF_OPTIONS, "-r", *trees, "--", *pathspecs)
        records = []
        for header, name in zip(fields[::2], fields[1::2], strict=True):
            _, mode, _, object_id, _ = header.split()
            records.append(f"H {mode} {object_id} 0\t{name}")
        return records

    def list_modified(self, names: Collection[str]) -> set[str]:
        """Return the `names` whose working tree copy differs."""
        if not names:
            return set()
        # Unlike `diff-files`, `ls-files` compares content when only a timestamp differs.
        command = ["ls-files", "-z", "--modified"]
        if self._revision:
            command = ["diff-index", "-z", "--name-only", "--end-of-options", self._revision]
        return set(self._read_fields(*command, "--", *_build_pathspecs(names))).intersection(names)

    def omit_intents_to_add(self, entries: Collection[TreeEntry]) -> list[TreeEntry]:
        """Return `entries` without those of `git add -N`, which a commit omits."""
        names = {
            entry.name for entry in entries if entry.object_id.startswith(_EMPTY_BLOB_PREFIXES)
        }
        if names and not self._revision:
            options = *_DIFF_OPTIONS, "--name-only", "--cached", "--ita-invisible-in-index"
            arguments = self._empty_tree, "--", *_build_pathspecs(names)
            names.difference_update(self._read_fields("diff-index", *options, *arguments))
            return [entry for entry in entries if entry.name not in names]
        return list(entries)

    def list_filter_settings(self) -> list[str]:
        """Return the settings of the filters that convert a blob to its working tree copy."""
        settings = self._read_fields("config", "-z", "--list")
        return [setting for setting in settings if setting.startswith("filter.")]

    @cached_property
    def _empty_tree(self) -> str:
        return run_git(self._working_tree, "hash-object", "-t", "tree", "--stdin").strip()

    def _read_fields(self, *arguments: str) -> list[str]:
        return run_git(self._working_tree, *arguments).split("\0")[:-1]


def run_git(
    directory: Path, *arguments: str, stdin: str = "", variables: dict[str, str] | None = None
) -> str:
    """Return Git's standard output. Raises `KxmError` if Git fails.

    Git's variables are inherited: `git commit -a` and `git commit PATH` name the index that they
    will commit in `GIT_INDEX_FILE`.
    """
    try:
        process = subprocess.run(
            ["git", "--no-optional-locks", *arguments],
            cwd=directory,
            env=os.environ | _PATHSPEC_VARIABLES | (variables or {}),
            input=os.fsencode(stdin),
            capture_output=True,
            check=True,
        )
    except (OSError, subprocess.CalledProcessError) as error:
        reason = os.fsdecode(getattr(error, "stderr", b"")).strip() or error
        raise KxmError("git_failed", f"cannot read Git's files in {directory}: {reason}") from None
    return os.fsdecode(process.stdout)


def _build_pathspecs(names: Collection[str]) -> list[str]:
    """Return pathspecs that match at least `names`."""
    if len(names) <= _MAX_PATHSPECS:
        return [f":(literal){name}" for name in names]
    suffixes = {name.rpartition(".")[2] for name in names}
    if len(suffixes) <= _MAX_PATHSPECS and all(map(str.isalnum, suffixes)):
        return [f"*{suffix}" for suffix in suffixes]
    return []
