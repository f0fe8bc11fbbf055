"""Runs Git, and queries a status that does not depend on what is configured to be hidden."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import BinaryIO, NamedTuple

from kxm_compile.base.errors import KxmError
from kxm_exec.process import remove_caller_bindings

_UNBORN = "(initial)"
_FIELDS_BEFORE_PATH = {"1": 8, "u": 10}
_SUBMODULE_MODE = "160000"
_CONFIG_OVERRIDES = (
    *("-c", "core.fileMode=true"),
    *("-c", "core.fsmonitor=false"),
    *("-c", "core.trustctime=true"),
    *("-c", "core.checkStat=default"),
)
_BASE_CONFIG = (
    *("core.hooksPath=/dev/null", "core.fsmonitor=false", "core.safecrlf=false"),
    *("core.splitIndex=false", "core.ignoreStat=false", "i18n.commitEncoding=UTF-8"),
    # The journal names commits, so they must be on disk before it is.
    *("core.fsync=committed", "core.fsyncMethod=batch"),
)
_FALLBACK_IDENTITY = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "kxm"), ("EMAIL", "kxm@localhost"))
}


def join_records(records: Iterable[str]) -> str:
    """Return `records` as the input of a command with `-z`."""
    return "".join(f"{record}\0" for record in records)


class Git(NamedTuple):
    """Runs Git in `directory`, without hooks or signing. Methods raise `git_failed`."""

    directory: Path
    variables: Mapping[str, str] = {}
    config: Sequence[str] = ()
    """`key=value` settings."""
    lock: BinaryIO | None = None
    """A file that each process inherits."""

    def with_index(self, index_path: Path) -> Git:
        """Return a runner that uses the index at `index_path`."""
        return self._replace(variables={**self.variables, "GIT_INDEX_FILE": str(index_path)})

    def run(self, *arguments: str, stdin: str = "", allowed_codes: Sequence[int] = (0,)) -> str:
        """Return the standard output."""
        options = [part for entry in (*_BASE_CONFIG, *self.config) for part in ("-c", entry)]
        environment = remove_caller_bindings(os.environ)
        if os.path.lexists(self.directory / ".git"):
            # Otherwise an enclosing repository would answer for a damaged one.
            environment["GIT_CEILING_DIRECTORIES"] = str(self.directory.parent)
        try:
            completed = subprocess.run(
                ["git", "--no-optional-locks", *options, *arguments],
                cwd=self.directory,
                env=environment | dict(self.variables),
                input=os.fsencode(stdin),
                capture_output=True,
                start_new_session=True,
                pass_fds=[self.lock.fileno()] if self.lock else (),
                check=False,
            )
        except OSError as error:
            raise KxmError("git_failed", f"Git cannot run in {self.directory}: {error}") from None
        if completed.returncode not in allowed_codes:
            reason = os.fsdecode(completed.stderr).strip() or f"exit code {completed.returncode}"
            raise KxmError("git_failed", f"Git failed in {self.directory}: {reason}")
        return os.fsdecode(completed.stdout)

    def read(self, *arguments: str, stdin: str = "", allowed_codes: Sequence[int] = (0,)) -> str:
        """Return the standard output without its final newline."""
        return self.run(*arguments, stdin=stdin, allowed_codes=allowed_codes).removesuffix("\n")

    def list_records(self, *arguments: str) -> list[str]:
        """Return the NUL-terminated records of a command with `-z`."""
        return list(filter(None, self.run(*arguments).split("\0")))

    def read_branch(self) -> str:
        """Return the name of the current branch, or an empty string for a detached HEAD."""
        ref = self.read("symbolic-ref", "--quiet", "HEAD", allowed_codes=(0, 1))
        return ref.removeprefix("refs/heads/")

    def resolve_revisions(self, *revisions: str) -> list[str]:
        """Return the object id of each of `revisions`, or an empty string if it has none."""
        output = self.run("cat-file", "--batch-check=%(objectname)", stdin="\n".join(revisions))
        return ["" if " " in line else line for line in output.splitlines()]

    def commit_tree(self, tree: str, parent: str, message: str) -> str:
        """Return a new commit of `tree`, or `parent` if that has the same tree."""
        if parent and self.resolve_revisions(f"{parent}^{{tree}}") == [tree]:
            return parent
        arguments = ["commit-tree", "--no-gpg-sign", tree, *(["-p", parent] if parent else [])]
        try:
            return self.read("-c", "user.useConfigOnly=true", *arguments, stdin=f"{message}\n")
        except KxmError:
            git = self._replace(variables={**self.variables, **_FALLBACK_IDENTITY})
            return git.read(*arguments, stdin=f"{message}\n")

    def update_refs(self, commits_by_ref: Mapping[str, str], action: str = "update") -> None:
        """Set the refs in one transaction. The action `create` fails if one exists."""
        lines = [f"{action} {ref} {commit}\n" for ref, commit in commits_by_ref.items()]
        self.run("update-ref", "--stdin", stdin="".join(lines))


class GitStatus(NamedTuple):
    """Paths are relative to the top level of the repository."""

    head: str
    branch: str
    modified: list[str]
    """Includes `assume-unchanged`, `skip-worktree` and filtered files, whose edits Git misses."""
    staged: list[str]
    """The mode, object id and path of each index entry that differs from `head`."""
    untracked: list[str]
    """A repository inside this one is one entry, which ends in `/`."""
    submodules: list[str]


class GitRepository(NamedTuple):
    """The part of the repository at `top_level` in `directory`. Methods raise `KxmError`."""

    top_level: Path
    directory: Path

    def get_status(self, exclude_patterns: str, *, is_unmodified: bool = False) -> GitStatus:
        """Return the status, with `exclude_patterns` in place of `read_exclude_patterns()`.

        `is_unmodified` asserts that a branch without submodules was just checked out. That skips
        `git status`, which would hash every file that has the same mtime second as the index.
        """
        if is_unmodified:
            head, ref = self._run_git("rev-parse", "HEAD", "--symbolic-full-name", "HEAD").split()
            filtered, untracked = (
                self._list_filtered_paths(),
                self._list_untracked(exclude_patterns),
            )
            return GitStatus(head, ref.removeprefix("refs/heads/"), filtered, [], untracked, [])
        headers, modified, staged, submodules = {}, [], [], []
        options = ("--branch", "--no-ahead-behind", "--no-renames", "--ignore-submodules=dirty")
        for record in self._list_records("status", "--porcelain=v2", "-uno", *options):
            if record.startswith("# "):
                _, name, value = record.split(" ", 2)
                headers[name] = value
            elif field_count := _FIELDS_BEFORE_PATH.get(record[0]):
                *fields, path = record.split(" ", field_count)
                modified.append(path)
                if not fields[1].startswith("."):
                    staged.append(f"{fields[4]} {fields[-1]} {path}")
        for record in self._list_records("ls-files", "--full-name", "--stage", "-v"):
            entry, path = record.split("\t", 1)
            tag, mode, _ = entry.split(" ", 2)
            if mode == _SUBMODULE_MODE:
                submodules.append(path)
            elif tag != "H":
                modified.append(path)
        modified += self._list_filtered_paths()
        untracked = self._list_untracked(exclude_patterns)
        head, branch = headers["branch.oid"], headers["branch.head"]
        return GitStatus(head, branch, modified, staged, untracked, submodules)

    def read_exclude_patterns(self) -> str:
        """Return the ignore patterns of `core.excludesFile` and `.git/info/exclude`."""
        default_path = f"{os.environ.get('XDG_CONFIG_HOME') or '~/.config'}/git/ignore"
        default_option = f"--default={os.path.expanduser(default_path)}"  # noqa: PTH111
        user_path = self._run_git("config", "--path", default_option, "core.excludesFile")
        paths = (self.top_level / user_path.removesuffix("\n"), self._get_git_path("info/exclude"))
        return "\n".join(
            path.read_text("utf-8-sig", "surrogateescape")
            for path in paths
            if os.access(path, os.R_OK) and path.is_file()
        )

    def has_linked_worktrees(self) -> bool:
        """Return whether several checkouts share this repository's branches and stash."""
        return any(self._get_git_path("worktrees").glob("*"))

    def list_branches(self) -> list[str]:
        """Return the ref name and commit of each local branch."""
        output = self._run_git("for-each-ref", "--format=%(refname) %(objectname)", "refs/heads")
        return output.splitlines()

    def list_stash_entries(self) -> list[str]:
        """Return the commit and subject of each stash entry."""
        options = ("--walk-reflogs", "--ignore-missing", "--no-show-signature", "--format=%H %s")
        return self._run_git("log", *options, "refs/stash", "--").splitlines()

    def list_committed_paths(self, old_head: str, new_head: str) -> list[str]:
        """Return the files that differ between two values of `Status.head`."""
        if _UNBORN in (old_head, new_head):
            commit = new_head if old_head == _UNBORN else old_head
            return self._list_records("ls-tree", "-r", "--name-only", "--full-name", commit)
        return self._list_records("diff-tree", "-r", "--name-only", old_head, new_head)

    def _list_filtered_paths(self) -> list[str]:
        """Return the files with a clean filter, which may drop an edit. LFS's drops none."""
        pathspecs = (".", ":(exclude,attr:!filter)", ":(exclude,attr:filter=lfs)")
        output = self._run_git("ls-files", "-z", "--full-name", "--", *pathspecs)
        return list(filter(None, output.split("\0")))

    def _list_untracked(self, exclude_patterns: str) -> list[str]:
        with NamedTemporaryFile(buffering=0) as exclude_file:
            exclude_file.write(exclude_patterns.encode(errors="surrogateescape"))
            return self._list_records(
                "ls-files",
                "--full-name",
                "--others",
                f"--exclude-from={exclude_file.name}",
                "--exclude-per-directory=.gitignore",
                # Otherwise a new `.gitignore` could hide itself along with other new files.
                "--exclude=!.gitignore",
            )

    def _get_git_path(self, name: str) -> Path:
        return self.directory / self._run_git("rev-parse", "--git-path", name).removesuffix("\n")

    def _list_records(self, command: str, *arguments: str) -> list[str]:
        output = self._run_git(command, "-z", *arguments, "--", ".")
        return list(filter(None, output.split("\0")))

    def _run_git(self, *arguments: str) -> str:
        options = [f"--work-tree={self.top_level}", *_CONFIG_OVERRIDES]
        if not (self.top_level / ".GIT").exists():
            options += ("-c", "core.ignoreCase=false")  # The file system is case-sensitive.
        ceiling = {"GIT_CEILING_DIRECTORIES": str(self.top_level.parent)}
        return Git(self.directory, variables=ceiling).run(*options, *arguments)
