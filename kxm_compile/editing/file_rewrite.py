"""Writes a file's edited text atomically, or formats the change as a patch."""

from __future__ import annotations

import codecs
import os
import re
import shutil
import sys
from contextlib import suppress
from difflib import unified_diff
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from kxm_compile.base.files import write_atomic
from kxm_compile.base.repository import find_repository_root, get_repository_path
from kxm_compile.editing.editor import EditError
from kxm_compile.parsing.masking import mask_secret_fields

# Git splits lines only at LF, unlike `str.splitlines`.
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


class FileRewrite(NamedTuple):
    """A pending change to one file. The texts exclude the BOM, which the file keeps."""

    path: Path
    old_text: str | None
    """None if the file does not exist yet."""
    new_text: str
    finding_count: int
    """The number of findings that the change resolves."""

    def write_file(self) -> None:
        """Atomically replace the file, preserving its owner and mode, and following a symlink.

        Raises `EditError` if the file is read-only or no longer contains `old_text`, and `OSError`
        if the write fails.
        """
        target = self.path.resolve()
        exists = target.exists()
        if exists and not os.access(target, os.W_OK):
            raise EditError("it is read-only")
        bom = _read_bom(target)
        expected_content = None if self.old_text is None else (bom + self.old_text).encode("utf-8")

        def prepare_replacement(temporary_path: Path) -> None:
            if target.exists():
                _copy_permissions(target, temporary_path)
            # Checked as late as possible, because an editor can save the file at any time.
            if _read_content(target) != expected_content:
                raise EditError("it changed after it was read")

        content = (bom + self.new_text).encode("utf-8")
        # A durable file starts with mode 0600, but a new file must get the default mode.
        write_atomic(target, content, durable=exists, before_replace=prepare_replacement)

    def format_diff(self) -> str:
        """Return a patch for `git apply`. Secrets are masked, so a hunk with one does not apply."""
        bom = _read_bom(self.path)
        old_text = mask_secret_fields(bom + (self.old_text or ""))
        new_text = mask_secret_fields(bom + self.new_text)
        header = _format_header(self.path, is_new=self.old_text is None)
        return header + _format_hunks(old_text, new_text)


def _format_header(path: Path, *, is_new: bool) -> str:
    # `write_file` follows a symlink, so the patch names its target.
    target = path.resolve()
    name = get_repository_path(target).as_posix()
    old_name, new_name = _quote_name(f"a/{name}"), _quote_name(f"b/{name}")
    lines = []
    if find_repository_root(target.parent):
        # Without this line, `git apply` resolves names against its own working directory.
        lines.append(f"diff --git {old_name} {new_name}")
        if is_new:
            lines.append("new file mode 100644")
    # `patch` ends a name at its first space, unless a tab follows the name.
    terminator = "\t" if " " in name else ""
    lines.append("--- /dev/null" if is_new else f"--- {old_name}{terminator}")
    lines.append(f"+++ {new_name}{terminator}")
    return "\n".join(lines) + "\n"


def _format_hunks(old_text: str, new_text: str) -> str:
    diff_lines = unified_diff(_LINE.findall(old_text), _LINE.findall(new_text))
    hunk_lines = islice(diff_lines, 2, None)  # Skips the `---` and `+++` lines.
    return "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
        for line in hunk_lines
    )


def _quote_name(name: str) -> str:
    """Return `name`, as a C string if it has a quote, a backslash or a control character."""
    escaped = re.sub(r'["\\\x00-\x1f\x7f]', lambda match: f"\\{ord(match[0]):03o}", name)
    return name if escaped == name else f'"{escaped}"'


def _copy_permissions(source: Path, destination: Path) -> None:
    # A container often runs as root on a checkout that another user owns.
    if sys.platform != "win32":
        source_stat = source.stat()
        with suppress(PermissionError):
            os.chown(destination, source_stat.st_uid, source_stat.st_gid)
    shutil.copymode(source, destination)


def _read_content(path: Path) -> bytes | None:
    return path.read_bytes() if path.exists() else None


def _read_bom(path: Path) -> str:
    return "\ufeff" if (_read_content(path) or b"").startswith(codecs.BOM_UTF8) else ""
