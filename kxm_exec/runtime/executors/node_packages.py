"""Decides whether a package script can run without `node_modules`."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

from kxm_compile.rules.shell import get_program_name, split_script, unwrap_command

MAX_SOURCE_FILES = 2000
# The configuration of a linter or bundler imports packages, but `node` does not load it.
_SOURCE_NAME = re.compile(r"(?!\.|.*\.config\.).*\.[cm]?[jt]sx?")


def needs_packages(script: str, package_root: Path, package_names: Collection[str]) -> bool:
    """Return False if `script` only runs `node`, and neither it nor a source names a package."""
    if not package_names:
        return False
    commands = [unwrap_command(command.argv).argv for command in split_script(script)]
    if any(get_program_name(argv) != "node" for argv in commands if argv):
        return True
    if any(name in script for name in package_names):
        return True
    names = "|".join(map(re.escape, package_names))
    import_pattern = re.compile(rf"""\b(from|import|require)[\s(]*["'`]({names})["'`/]""")
    paths = list(islice(_list_source_files(package_root), MAX_SOURCE_FILES))
    if len(paths) == MAX_SOURCE_FILES:
        return True
    return any(import_pattern.search(path.read_text("utf-8", "replace")) for path in paths)


def _list_source_files(root: Path) -> Iterator[Path]:
    for directory, directory_names, file_names in os.walk(root):
        directory_names[:] = [name for name in directory_names if not name.startswith(".")]
        for name in filter(_SOURCE_NAME.fullmatch, file_names):
            if (path := Path(directory, name)).is_file() and os.access(path, os.R_OK):
                yield path
