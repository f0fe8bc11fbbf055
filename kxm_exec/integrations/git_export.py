"""Copies the definition files of a Git index or revision into a temporary directory."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from kxm_compile.base.cache_store import CacheFile
from kxm_compile.base.repository import find_repository_root
from kxm_compile.model.project import PROJECT_FILE
from kxm_compile.parsing.reader import read_document
from kxm_compile.pipeline.discovery import (
    DEFINITION_SUFFIXES,
    is_candidate_file,
    is_definition_candidate,
)
from kxm_compile.pipeline.project_compiler import REPOSITORY_FILE
from kxm_exec.integrations.git_tree import GitTree, TreeEntry, run_git

# The temporary index must start no hook or daemon, and write nothing into the repository.
_TEMPORARY_INDEX_OPTIONS = (
    *("-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false"),
    *("-c", "core.fsmonitor=false", "-c", f"core.hooksPath={os.devnull}"),
)


def find_working_tree() -> Path:
    """Return the root of the current working tree. Raises `KxmError` outside a repository."""
    # A hook's `GIT_DIR` makes Git treat the current directory as the root.
    directory = find_repository_root(Path.cwd()) or Path.cwd()
    return Path(run_git(directory, "rev-parse", "--show-toplevel").removesuffix("\n"))


def is_commit(working_tree: Path, revision: str) -> bool:
    """Return whether `revision` names a commit. Raises `KxmError` if Git fails."""
    if not revision.isprintable():
        return False
    output = run_git(working_tree, "cat-file", "--batch-check", stdin=f"{revision}^{{commit}}\n")
    return output.split()[-2] == "commit" and output.split()[-1].isdigit()


@contextmanager
def export_definitions(
    working_tree: Path, revision: str | None = None, cache_directory: Path | None = None
) -> Iterator[GitExport]:
    """Yield the definitions in `revision`, or in the index if it is None.

    The repository is not modified. With `cache_directory`, a file that is no definition is read
    only once. Raises `KxmError` if Git fails or a possible definition has a merge conflict.
    """
    with TemporaryDirectory(prefix="kxm-") as temporary_directory:
        directory = Path(temporary_directory).resolve() / "tree"
        export = GitExport(working_tree, directory, revision, cache_directory)
        export.add_matching(DEFINITION_SUFFIXES)
        yield export


class GitExport:
    """A partial checkout in `directory`. File names are POSIX paths from the repository root."""

    def __init__(
        self,
        working_tree: Path,
        directory: Path,
        revision: str | None,
        cache_directory: Path | None,
    ) -> None:
        self.working_tree = working_tree
        self.directory = directory
        self._tree = GitTree(working_tree, revision)
        self._cache_directory = cache_directory
        self._exported: set[str] = set()
        self._modified: set[str] = set()
        self._listings: dict[str, list[TreeEntry]] = {}
        # Upward searches for a project or an ignore file stop at `.git`.
        (directory / ".git").mkdir(parents=True)

    def list_modified(self) -> list[str]:
        """Return the exported files whose working tree copy differs."""
        return sorted(self._modified)

    def add_matching(self, suffixes: tuple[str, ...], marker: str | None = None) -> list[str]:
        """Export the files with `suffixes` that may contain `marker`, and return their names.

        Without `marker`, export those that may be definitions, and the `.kxm` directories.
        """
        pathspecs = [f":(icase)*{suffix}" for suffix in suffixes]
        records = set(self._tree.list_records(pathspecs if marker else [*pathspecs, "*.kxm*"]))
        cache = self._open_cache(suffixes, marker)
        # A record contains its blob's id, so an excluded record stays excluded.
        excluded_records: set[str] = (cache and cache.load_value()) or set()
        entries = {record: TreeEntry.from_record(record) for record in records - excluded_records}
        unmatched_names = {
            entry.name
            for entry in entries.values()
            if not self._is_candidate(entry, suffixes, marker)
        }
        # Only an unmodified working tree copy shows what the blob contains.
        excluded_names = unmatched_names - self._tree.list_modified(
            [name for name in unmatched_names if name.lower().endswith(suffixes)]
        )
        if cache and excluded_names:
            cache.store_value(
                records
                - {record for record in entries if entries[record].name not in excluded_names}
            )
        matches = [entry for entry in entries.values() if entry.name not in excluded_names]
        self._export_files(matches)
        return sorted(entry.name for entry in matches)

    def add_paths(self, names: Iterable[str]) -> None:
        """Export each of `names` that Git has: files with content, directories empty."""
        for name in names:
            if name == "." or any(f"{other}/".startswith(f"{name}/") for other in self._exported):
                continue
            entries = self._list_top_level_entry(name)
            # Any parent directory may be a symlink.
            self._export_files(
                entry for entry in entries if f"{name}/".startswith(f"{entry.name}/")
            )
            if any(entry.name.startswith(f"{name}/") for entry in entries):
                (self.directory / name).mkdir(parents=True, exist_ok=True)

    def _open_cache(self, *search_key: object) -> CacheFile | None:
        if not self._cache_directory:
            return None
        key = "excluded files", self.working_tree, search_key, self._tree.list_filter_settings()
        return CacheFile(self._cache_directory, key)

    def _list_top_level_entry(self, name: str) -> list[TreeEntry]:
        """Return the files at and below the first component of `name`."""
        component = name.partition("/")[0]
        if component in ("", ".."):
            return []
        if component not in self._listings:
            records = self._tree.list_records([f":(literal){component}"])
            self._listings[component] = list(map(TreeEntry.from_record, records))
        return self._listings[component]

    def _is_candidate(
        self, entry: TreeEntry, suffixes: tuple[str, ...], marker: str | None
    ) -> bool:
        """Return whether `entry` may match, judging by its working tree copy."""
        name = entry.name
        if marker is None and "/.kxm/" in f"/{name}/":
            # An ignore rule does not apply to a file that Git tracks.
            return posixpath.basename(name) != ".gitignore"
        if not name.lower().endswith(suffixes):
            return False
        path = f"{self.working_tree}{os.sep}{name}"
        if entry.is_symlink or not entry.is_compared:
            return True
        if not os.path.isfile(path):  # noqa: PTH113 - a Path for each file would double the cost
            return True
        return is_candidate_file(path, [marker]) if marker else is_definition_candidate(path)

    def _export_files(self, candidates: Iterable[TreeEntry]) -> None:
        new_entries = sorted(entry for entry in candidates if entry.name not in self._exported)
        entries = self._tree.omit_intents_to_add(new_entries)
        if not entries:
            return
        self._exported.update(entry.name for entry in entries)
        self._check_out(entries)
        for entry in entries:
            if entry.is_symlink and (self.directory / entry.name).is_symlink():
                self._add_symlink_target(entry.name)
            elif f"/{entry.name}".endswith(f"/{PROJECT_FILE}"):
                self._add_member_repositories(entry.name)

    def _check_out(self, entries: list[TreeEntry]) -> None:
        """Write `entries` through a temporary index, so that Git applies its checkout filters.

        That index also finds the modified ones, without reading the repository's index again.
        """
        index_file = self.directory.with_name("index")
        index_file.unlink(missing_ok=True)
        variables = {"GIT_INDEX_FILE": str(index_file), "GIT_LFS_SKIP_SMUDGE": "1"}
        run = partial(run_git, self.working_tree, *_TEMPORARY_INDEX_OPTIONS, variables=variables)
        records = "".join(f"{entry.mode} {entry.object_id}\t{entry.name}\0" for entry in entries)
        run("update-index", "-z", "--index-info", stdin=records)
        run("checkout-index", "--all", "--force", f"--prefix={self.directory.as_posix()}/")
        modified_names = set(run("ls-files", "-z", "--modified").split("\0"))
        self._modified |= modified_names & {entry.name for entry in entries if entry.is_compared}

    def _add_symlink_target(self, name: str) -> None:
        target = (self.directory / name).readlink().as_posix()
        target = posixpath.normpath(posixpath.join(posixpath.dirname(name), target))
        self.add_paths([target])
        self._export_files(
            entry
            for entry in self._list_top_level_entry(target)
            if entry.name.startswith(f"{target}/")
            and entry.name.lower().endswith(DEFINITION_SUFFIXES)
        )

    def _add_member_repositories(self, project_file: str) -> None:
        """Copy the definition of each member that is a submodule or a nested clone.

        No commit of this repository contains that file, so it comes from the member's checkout.
        """
        document, _ = read_document(self.directory / project_file, project_file, "yaml")
        repositories = document.get("repositories")
        for index in range(len(repositories) if isinstance(repositories, list) else 0):
            path_hint = document.get("repositories", index, "pathHint")
            if not isinstance(path_hint, str) or "\0" in path_hint:
                continue
            member = Path(project_file).parents[1] / path_hint
            if member.anchor or ".." in member.parts:
                continue
            self.add_paths([member.as_posix()])
            source = self.working_tree / member / REPOSITORY_FILE
            copy = self.directory / member / REPOSITORY_FILE
            if not os.path.isfile(source) or not copy.resolve().is_relative_to(self.directory):  # noqa: PTH113
                continue
            if find_repository_root(source.parent) not in (self.working_tree, None):
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(source.read_bytes())
