"""The names of runs. A name refers to its run in commands, and is part of its branch's name."""

from __future__ import annotations

import re
from itertools import count

from kxm_compile.base.errors import KxmError, UsageError
from kxm_exec.runtime.engine.run_lookup import LAST_RUN, find_named_run
from kxm_exec.runtime.workspace.state_directory import StateDirectory

MAX_NAME_LENGTH = 64
_NAME = re.compile(r"(?!.*\.\.)[A-Za-z0-9][A-Za-z0-9._-]*(?<!\.)(?<!\.lock)")


def check_run_name(home: StateDirectory, name: str) -> None:
    """Raise `run_name_invalid` or `run_name_taken` unless a new run can have `name`."""
    if len(name) > MAX_NAME_LENGTH or not _NAME.fullmatch(name):
        message = (
            f"invalid run name `{name}`; expected a Git branch name of at most {MAX_NAME_LENGTH}"
            " letters, digits, `.`, `_` and `-`, such as `fix-login`"
        )
        raise UsageError("run_name_invalid", message)
    if name.lower() == LAST_RUN or name.lower().startswith("run_"):
        message = f"the run name `{name}` is reserved: `last` and `run_...` refer to other runs"
        raise UsageError("run_name_invalid", message)
    if other := find_named_run(home, name):
        message = f"the name `{name}` belongs to run {other.row.id}; choose another name"
        raise KxmError("run_name_taken", message, runId=other.row.id)


def generate_retry_name(home: StateDirectory, parent_name: str) -> str:
    """Return the first unused one of `NAME-retry`, `NAME-retry2` and so on."""
    stem = re.sub(r"-retry\d*$", "", parent_name)[: MAX_NAME_LENGTH - len("-retry9999")]
    names = (f"{stem}-retry{number if number > 1 else ''}" for number in count(1))
    return next(name for name in names if not find_named_run(home, name))
