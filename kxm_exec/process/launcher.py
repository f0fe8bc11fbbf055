"""A shell that holds a child's pid until it is recorded, then executes the program under that pid.

If the supervisor dies first, the shell reads end-of-file and nothing runs.
"""

from __future__ import annotations

import errno
import json
import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from kxm_exec.process.process_tree import CHILD_MARKER_VARIABLE, ProcessIdentity

_NAME = "kxm-launcher"
# `read` consumes one line of standard input, and leaves the rest to the program.
_SCRIPT = f'read -r {CHILD_MARKER_VARIABLE} && export {CHILD_MARKER_VARIABLE} && exec "$@"'
_CANNOT_EXECUTE_CODE, _NOT_FOUND_CODE = 126, 127
# A shell drops or resets the other names. macOS removes `DYLD_*` from a system program.
_SHELL_SAFE_NAME = re.compile(r"(?!(IFS|OPTIND|SHELLOPTS)\Z|DYLD_)[A-Za-z_]\w*", re.ASCII)
_PACKED_VARIABLE = "KXM_PACKED_VARIABLES"
# `env` would do this too, but other users can read its arguments. Python ignores two signals.
_UNPACK_SCRIPT = f"""
import json, os, signal, sys
os.environ.update(json.loads(os.environ.pop("{_PACKED_VARIABLE}")))
for ignored_signal in signal.SIGPIPE, signal.SIGXFSZ:
    signal.signal(ignored_signal, signal.SIG_DFL)
try:
    os.execvp(sys.argv[1], sys.argv[1:])
except OSError as error:
    print("{_NAME}:", error.strerror, file=sys.stderr)
    sys.exit({_CANNOT_EXECUTE_CODE})
"""


def start_launcher(
    argv: Sequence[str], cwd: Path, environment: Mapping[str, str], *, merge_stderr: bool
) -> subprocess.Popen[bytes]:
    """Return the launcher of `argv`, in a new session. Raises `OSError` or `ValueError`."""
    variables = {**environment, "PWD": str(cwd.resolve())}
    unsafe_names = [name for name in variables if not _SHELL_SAFE_NAME.fullmatch(name)]
    if unsafe_names:
        packed = {name: variables.pop(name) for name in unsafe_names}
        variables[_PACKED_VARIABLE] = json.dumps(packed)
        argv = [sys.executable, "-ISc", _UNPACK_SCRIPT, *argv]
    return subprocess.Popen(
        ["/bin/sh", "-c", _SCRIPT, _NAME, *argv],
        cwd=cwd,
        env=variables,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT if merge_stderr else subprocess.PIPE,
        bufsize=0,
        start_new_session=True,
    )


def start_program(launcher: subprocess.Popen[bytes], identity: ProcessIdentity) -> None:
    """Make `launcher` execute its program, with `identity` in the marker variable."""
    assert launcher.stdin
    with suppress(BrokenPipeError):  # It was killed, which its exit status reports.
        launcher.stdin.write(f"{identity}\n".encode())


def find_exec_error(exit_code: int | None, error_output: str) -> str | None:
    """Return the reason if the launcher exited because it could not execute the program."""
    if exit_code not in (_CANNOT_EXECUTE_CODE, _NOT_FOUND_CODE):
        return None
    if not error_output.startswith(f"{_NAME}: "):
        return None
    if exit_code == _NOT_FOUND_CODE:
        return os.strerror(errno.ENOENT)
    return error_output.strip().rpartition(": ")[2]
