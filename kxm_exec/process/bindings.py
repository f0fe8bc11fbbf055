"""Environment variables that bind a process to its caller's repository, directory or program."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cache
from itertools import count

# A denylist: the same prefixes also cover the user's identity, credentials and SSH settings.
_BINDING_PATTERNS = (
    # `git rev-parse --local-env-vars`.
    "GIT_(DIR|COMMON_DIR|(IMPLICIT_)?WORK_TREE|(INDEX|GRAFT|SHALLOW)_FILE)",
    "GIT_(OBJECT_DIRECTORY|ALTERNATE_OBJECT_DIRECTORIES|NO_REPLACE_OBJECTS|REPLACE_REF_BASE)",
    "GIT_((INTERNAL_SUPER_)?PREFIX|CONFIG(_PARAMETERS|_COUNT|_KEY_.*|_VALUE_.*)?)",
    # The state of the Git command that runs a hook, an alias or `rebase --exec`.
    "GIT_(NAMESPACE|QUARANTINE_PATH|REFLOG_ACTION|CHERRY_PICK_HELP|PUSH_(OPTION|CERT).*)",
    "GIT_((AUTHOR|COMMITTER)_DATE|.*_PATHSPECS|ATTR_SOURCE|PROTOCOL|TRACE2_PARENT_.*)|GITHEAD_.*",
    "PRE_COMMIT(_(?!HOME$|COLOR$|ALLOW_NO_CONFIG$).*)?|_PRE_COMMIT_.*|HUSKY_GIT_.*",
    # The shell.
    "PWD|OLDPWD|_",
    # make: its job server, its flags (`-n`, `-i`) and its command-line overrides.
    "(CARGO_|GNU)?MAKEFLAGS|MFLAGS|MAKELEVEL|MAKEOVERRIDES|MAKE_(TERMOUT|TERMERR|RESTARTS)",
    # Package scripts of npm, pnpm and Yarn, and a Node.js parent.
    "npm_(package_.*|lifecycle_.*|command|(node_)?execpath)|INIT_CWD|PROJECT_CWD",
    "npm_config_(local_prefix|workspaces?|include_workspace_root|if_present|argv|user_agent)",
    "npm_config_(call|package)|PNPM_(SCRIPT_SRC_DIR|PACKAGE_NAME)|BERRY_BIN_FOLDER",
    "NODE_(CHANNEL_.*|UNIQUE_ID|TEST_CONTEXT)",
    # A test runner or service manager.
    "PYTEST_(CURRENT_TEST|XDIST_(WORKER.*|TESTRUNUID))",
    "NOTIFY_SOCKET|LISTEN_(PID|FDS|FDNAMES)|WATCHDOG_(PID|USEC)",
    # The session of an agent program.
    "CLAUDECODE|CLAUDE_(PROJECT_DIR|ENV_FILE|PLUGIN_(ROOT|DATA)|SESSION_ID|PID)",
    "CLAUDE_CODE_(ENTRYPOINT|EXECPATH|SSE_PORT|(.*_)?SESSION(_ID)?|TASK_LIST_ID)",
    "CODEX_(THREAD_ID|SESSION_ID|CI|SANDBOX.*|INTERNAL_ORIGINATOR_OVERRIDE)",
    "PI_(CODING_AGENT|SESSION_(ID|FILE))|GEMINI_CLI(_IDE_.*)?|CURSOR_(AGENT|TRACE_ID)",
    # The step of an enclosing run. KXM_RUN_ID stays, because it forbids decisions.
    "KXM_(STEP|ATTEMPT|PARAM_.*|AGENT|MODEL|OUTCOMES|EVIDENCE|MESSAGE_ID)",
    # The hub's store. The URL contains a password, so not even Git's hooks receive it.
    "KXM_DATABASE_URL",
)
_BINDING = re.compile("|".join(_BINDING_PATTERNS))
_REPOSITORY_CONFIG_KEYS = ("core.worktree", "core.bare", "core.hookspath")


def remove_caller_bindings(environment: Mapping[str, str]) -> dict[str, str]:
    """Return a copy of `environment` without the variables that bind a child to its caller."""
    retained = {name: value for name, value in environment.items() if not _is_binding(name)}
    return retained | _filter_git_config(environment)


@cache
def _is_binding(name: str) -> bool:
    return bool(_BINDING.fullmatch(name))


def _filter_git_config(environment: Mapping[str, str]) -> dict[str, str]:
    """Renumber the `GIT_CONFIG_KEY_n` entries to keep: CI passes credentials in them."""
    entry_count = environment.get("GIT_CONFIG_COUNT", "")
    if not entry_count.isdecimal():
        return {}
    variables: dict[str, str] = {}
    new_indexes = count()
    for index in range(min(int(entry_count), len(environment))):
        key = environment.get(f"GIT_CONFIG_KEY_{index}")
        value = environment.get(f"GIT_CONFIG_VALUE_{index}")
        if key and value is not None and key.lower() not in _REPOSITORY_CONFIG_KEYS:
            new_index = next(new_indexes)
            variables[f"GIT_CONFIG_KEY_{new_index}"] = key
            variables[f"GIT_CONFIG_VALUE_{new_index}"] = value
            variables["GIT_CONFIG_COUNT"] = str(new_index + 1)
    return variables
