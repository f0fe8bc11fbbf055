"""Writes or previews the file edits of `kxm lint --fix`, `--diff` and `--add-ignores`."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import click

from kxm_compile.base.formatting import format_count
from kxm_compile.base.paths import format_path
from kxm_compile.base.terminal import escape_controls, escape_line
from kxm_compile.editing.editor import EditError
from kxm_compile.editing.file_rewrite import FileRewrite
from kxm_compile.lint.baseline import plan_ignores
from kxm_compile.lint.fixes import SkippedFile, plan_fixes
from kxm_compile.lint.linter import Linter
from kxm_compile.pipeline.sources import Source
from kxm_exec.cli.framework.options import is_json_output
from kxm_exec.cli.framework.output import ExitCode, print_result

if TYPE_CHECKING:
    from kxm_exec.integrations.git_export import GitExport


class LintEditor:
    """Writes the edits to their files or, if `is_preview`, collects them as a patch."""

    def __init__(self, *, is_preview: bool, export: GitExport | None) -> None:
        self.is_preview = is_preview
        self.messages: list[str] = []
        """One line for each file that was edited or skipped."""
        self.result_fields: dict[str, Any] = {}
        self._export = export
        self._patch = ""

    def apply_fixes(self, linter: Linter, sources: Sequence[Source], *, unsafe: bool) -> None:
        self._apply_rewrites("fixed", plan_fixes(linter, sources, unsafe=unsafe))

    def add_ignores(self, linter: Linter, sources: Sequence[Source]) -> None:
        self._apply_rewrites("ignored", plan_ignores(linter, sources))

    def exit_with_preview(self) -> NoReturn:
        """Print the patch, and exit 1 unless there is nothing to change."""
        ok = not self.messages
        text = "\n".join(self.messages) or "nothing to change"
        if is_json_output():
            print_result(text, ok=ok, diff=self._patch, **self.result_fields)
        else:
            # Only the patch goes to standard output, so that it can be piped. Writing bytes
            # avoids newline and encoding conversion.
            patch_bytes = self._patch.encode("utf-8", "surrogateescape")
            is_terminal = sys.stdout.isatty()
            click.echo(escape_controls(self._patch) if is_terminal else patch_bytes, nl=False)
            click.echo(text, err=True)
        sys.exit(ExitCode.OK if ok else ExitCode.FAILED)

    def _apply_rewrites(self, verb: str, rewrites: Sequence[FileRewrite | SkippedFile]) -> None:
        """`verb` is also the `--json` key of the edited files."""
        edited_files = self.result_fields[verb] = []
        prefix = f"would have {verb}" if self.is_preview else verb
        for rewrite in rewrites:
            if isinstance(rewrite, SkippedFile):
                self._record_skipped_file(*rewrite)
                continue
            name = format_path(rewrite.path)
            try:
                self._apply_rewrite(rewrite)
            except EditError as error:
                self._record_skipped_file(name, str(error))
            except OSError as error:
                self._record_skipped_file(name, error.strerror or str(error))
            else:
                edited_files.append({"file": name, "findings": rewrite.finding_count})
                finding_count = format_count(rewrite.finding_count, "finding")
                self.messages.append(escape_line(f"{prefix} {finding_count} in {name}"))

    def _apply_rewrite(self, rewrite: FileRewrite) -> None:
        if self.is_preview:
            self._patch += rewrite.format_diff()
            return
        if self._export:
            # Under `--staged`, edit the working tree: the user reviews and stages the change.
            relative_path = rewrite.path.relative_to(self._export.directory)
            if relative_path.as_posix() in self._export.list_modified():
                raise EditError("it has unstaged changes")
            rewrite = rewrite._replace(path=self._export.working_tree / relative_path)
        rewrite.write_file()

    def _record_skipped_file(self, name: str, reason: str) -> None:
        self.result_fields.setdefault("unchanged", []).append({"file": name, "reason": reason})
        self.messages.append(escape_line(f"left {name} unchanged: {reason}"))
