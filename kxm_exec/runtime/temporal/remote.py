"""Moves a project's records, checkpoints, logs and large payloads through its Git remote.

Every ref that an attempt pushes is named after its content, so a superseded attempt can add refs
but never change one.
"""

from __future__ import annotations

import fcntl
import json
from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from kxm_compile.base.errors import KxmError, UsageError
from kxm_exec.runtime.temporal.settings import TemporalSettings
from kxm_exec.runtime.workspace.checkout import Checkout
from kxm_exec.runtime.workspace.checkout_identity import find_top_level
from kxm_exec.runtime.workspace.git import Git
from kxm_exec.runtime.workspace.working_tree import get_ref_prefix

_CONTENT_FILE = "content.json"
# The same content then has the same commit id on every machine, so a push can be repeated.
_FIXED_IDENTITY = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "kxm"), ("EMAIL", "kxm@localhost"), ("DATE", "@0 +0000"))
}


class RunRemote:
    """The remote, as seen from the clone that has `project_root`. Methods raise `git_failed`."""

    def __init__(self, project_root: Path, settings: TemporalSettings) -> None:
        top_level = find_top_level(project_root)
        if top_level is None:
            message = f"the Temporal engine needs a Git repository, and {project_root} is in none"
            raise UsageError("remote_required", message)
        self.name = settings.remote
        self.checkout = Checkout(top_level, str(project_root.relative_to(top_level)))
        self._git = Git(top_level, _FIXED_IDENTITY)
        self._record_prefix = f"refs/kxm/runs/{settings.project_id}"

    def check_name(self) -> None:
        """Raise `remote_required` unless this clone has the remote."""
        if self.name not in self._git.read("remote").splitlines():
            message = (
                f"`temporal.remote` is `{self.name}`, but {self.checkout.top_level} has no such"
                f" remote; add it with `git remote add {self.name} URL`"
            )
            raise UsageError("remote_required", message)

    def check_branch_unused(self, branch: str) -> None:
        """Raise `branch_exists` if the remote has `branch`."""
        if self._git.read("ls-remote", "--", self.name, f"refs/heads/{branch}"):
            message = (
                f"the remote `{self.name}` already has the branch `{branch}`; choose another"
                " --name, or delete it there"
            )
            raise KxmError("branch_exists", message)

    def push_record(self, run_id: str, record: Any, *, replace: bool) -> str:
        """Push a run's record, and return the commit that has it."""
        commit = self._commit_content(json.dumps(record))
        force = "+" if replace else ""
        self._push_refs([f"{force}{commit}:{self._record_prefix}/{run_id}"])
        return commit

    def fetch_records(self, run_id: str = "") -> dict[str, str]:
        """Return the commit of the record of `run_id`, or of every run, by run id."""
        pattern = f"{self._record_prefix}/{run_id}*"
        self._fetch_refs(pattern)
        listing = self._git.read(
            "for-each-ref", "--format=%(refname:lstrip=-1) %(objectname)", pattern
        )
        return dict(line.split() for line in listing.splitlines())

    def read_record(self, commit: str) -> Any:
        """Return the record in a fetched `commit`."""
        return json.loads(self._read_content(commit))

    def push_payload(self, text: str) -> str:
        """Push `text`, and return the key for `fetch_payload`."""
        key = sha256(text.encode()).hexdigest()
        self._push_refs([f"{self._commit_content(text)}:refs/kxm/payloads/{key}"])
        return key

    def fetch_payload(self, key: str) -> str:
        """Return the text that `push_payload` stored under `key`."""
        ref = f"refs/kxm/payloads/{key}"
        if not self._git.resolve_revisions(ref)[0]:
            self._fetch_refs(ref)
        return self._read_content(ref)

    def push_work(self, run_id: str, commits: Iterable[str], log_commit: str | None) -> None:
        """Push checkpoint `commits`, `log_commit`, and the work that a restore has undone."""
        prefix = get_ref_prefix(run_id)
        refspecs = [f"{commit}:{prefix}/commits/{commit}" for commit in sorted(set(commits))]
        if log_commit:
            refspecs.append(f"{log_commit}:{prefix}/logs/{log_commit}")
        self._push_refs([*refspecs, f"{prefix}/partial/*:{prefix}/partial/*"])

    def push_branch(self, branch: str, commit: str) -> None:
        """Create `branch` on the remote, or fast-forward it."""
        self._push_refs([f"{commit}:refs/heads/{branch}"])

    def has_commits(self, *commits: str) -> bool:
        """Return whether this clone has all of `commits`."""
        return all(self._git.resolve_revisions(*commits))

    def fetch_work(self, run_id: str, log_directory: Path) -> None:
        """Fetch the run's checkpoints, and add the missing log files to `log_directory`."""
        prefix = get_ref_prefix(run_id)
        self._fetch_refs(f"{prefix}/*")
        marker_directory = log_directory / ".fetched"
        log_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        marker_directory.mkdir(exist_ok=True)
        for commit in self._git.read(
            "for-each-ref", "--format=%(objectname)", f"{prefix}/logs"
        ).split():
            if not (marker_directory / commit).exists():
                with TemporaryDirectory() as directory:
                    git = self._open_logs(log_directory, Path(directory))
                    git.run("read-tree", commit)
                    git.run("checkout-index", "--all", "--quiet", allowed_codes=(0, 1, 128))
                (marker_directory / commit).touch()

    def commit_logs(self, log_directory: Path, subdirectories: Iterable[Path]) -> str | None:
        """Return a commit with the logs in `subdirectories`, or None if they have none."""
        paths = [
            str(path.relative_to(log_directory))
            for subdirectory in subdirectories
            for path in subdirectory.rglob("*.txt")
        ]
        if not paths:
            return None
        with TemporaryDirectory() as directory:
            git = self._open_logs(log_directory, Path(directory))
            git.run("update-index", "--add", "--", *paths)
            return self._git.commit_tree(git.read("write-tree"), "", "Logs")

    def update_local_branch(self, branch: str, commit: str, *, force: bool) -> None:
        """Set `branch`, unless it is checked out or, without `force`, has other commits."""
        options = ["--quiet", "--no-write-fetch-head", "--no-auto-gc"]
        if force:
            options.append("--force")
        self._git.run(
            "fetch", *options, ".", f"{commit}:refs/heads/{branch}", allowed_codes=(0, 1, 128)
        )

    def _open_logs(self, log_directory: Path, index_directory: Path) -> Git:
        variables = {
            "GIT_DIR": str(self.checkout.git_directory),
            "GIT_WORK_TREE": str(log_directory),
        }
        git = Git(log_directory, variables, config=["core.autocrlf=false"])
        return git.with_index(index_directory / "index")

    def _commit_content(self, text: str) -> str:
        blob = self._git.read("hash-object", "-w", "--stdin", stdin=text)
        tree = self._git.read("mktree", stdin=f"100644 blob {blob}\t{_CONTENT_FILE}\n")
        return self._git.commit_tree(tree, "", "Data of a run")

    def _read_content(self, revision: str) -> str:
        return self._git.run("cat-file", "blob", f"{revision}:{_CONTENT_FILE}")

    def _push_refs(self, refspecs: list[str]) -> None:
        arguments = ("push", "--quiet", "--no-follow-tags", "--no-signed", "--", self.name)
        try:
            self._git.run(*arguments, *refspecs)
        except KxmError:
            # Of two simultaneous pushes of the same content, one fails to create the ref.
            self._git.run(*arguments, *refspecs)

    def _fetch_refs(self, pattern: str) -> None:
        lock_path = self.checkout.git_directory / "kxm" / "mutex"
        lock_path.parent.mkdir(exist_ok=True)
        options = ("--quiet", "--no-tags", "--no-prune", "--no-write-fetch-head", "--no-auto-gc")
        # A fetch fails on another's ref locks, and on the HEAD of a worktree that is being added.
        # `Worktree` holds the same lock for that.
        with lock_path.open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self._git.run("fetch", *options, "--refmap=", "--", self.name, f"+{pattern}:{pattern}")
