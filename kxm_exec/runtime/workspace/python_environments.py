"""Makes a Python environment import a worktree's code in place of the checkout's.

An overlay is a virtual environment with no packages of its own. It has the original's
`site-packages` on `sys.path`, and rewritten copies of its `.pth` files, finders and scripts.
pip does not uninstall from another environment, so the original is never modified.
"""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

Relocate = Callable[[str], str]

MAX_SCRIPT_BYTES = 64 * 1024
_SITE_PACKAGES = "lib/*/site-packages"
_PYTHON_SHEBANG = re.compile(
    r"\A#!(?:/bin/sh\n'''exec' .*\n' '''|(?!/usr/bin/env).*/python[\d.]*)\n"
)


def has_editable_install(environment: Path, relocate: Relocate) -> bool:
    """Return whether the virtual environment imports from a directory that `relocate` changes."""
    return any(
        _relocate_import_file(path, relocate) != _relocate_import_file(path, str)
        for site_directory in environment.glob(_SITE_PACKAGES)
        for path in _list_import_files(site_directory)
    )


def create_overlay(original: Path, overlay: Path, relocate: Relocate) -> None:
    """Create the virtual environment `overlay`, unless it exists. Raises `OSError`."""
    if (overlay / "pyvenv.cfg").exists():
        return
    shutil.rmtree(overlay, ignore_errors=True)
    (overlay / "bin").mkdir(parents=True)
    for site_directory in original.glob(_SITE_PACKAGES):
        destination = overlay / site_directory.relative_to(original)
        destination.mkdir(parents=True)
        # The name sorts first, because other `.pth` files import from that directory.
        _write_text(destination / "000-kxm.pth", f"{site_directory}\n")
        for path in _list_import_files(site_directory):
            text = _relocate_import_file(path, relocate)
            if path.suffix == ".pth" or text != _read_text(path):
                _write_text(destination / path.name, text)
    for program in (original / "bin").glob("*"):
        _copy_program(program, overlay, relocate)
    (overlay / "lib64").symlink_to("lib")
    _write_text(overlay / ".gitignore", "*\n")
    shutil.copyfile(original / "pyvenv.cfg", overlay / "pyvenv.cfg")


def install_import_hook(directory: Path, worktree: str, checkouts: list[str]) -> None:
    """Write `import_hook` to `directory`, which is for `PYTHONPATH`. Raises `OSError`."""
    directory.mkdir(exist_ok=True)
    _write_text(directory / "paths", "\0".join([worktree, *checkouts]))
    shutil.copyfile(Path(__file__).with_name("import_hook.py"), directory / "sitecustomize.py")


def find_installed_sources(
    environment: Path, checkout: Path, *, is_editable: bool
) -> Iterator[str]:
    """Yield each src-layout package of `checkout` that is installed as editable, or as a copy."""
    for path in environment.glob(f"{_SITE_PACKAGES}/*.dist-info/direct_url.json"):
        with suppress(OSError, ValueError, LookupError):
            origin = json.loads(path.read_bytes())
            source = Path(unquote(urlsplit(origin["url"]).path)).resolve()
            if (
                origin["dir_info"].get("editable", False) == is_editable
                and (source / "src").is_dir()
            ):
                yield str(source.relative_to(checkout))


def _list_import_files(site_directory: Path) -> list[Path]:
    patterns = ("*.pth", "_*editable*.py")
    return [path for pattern in patterns for path in site_directory.glob(pattern) if path.is_file()]


def _relocate_import_file(path: Path, relocate: Relocate) -> str:
    text = _read_text(path)
    if path.suffix != ".pth":
        return relocate(text)
    lines = []
    for line in text.splitlines():
        if not line.strip() or line.startswith(("#", "import ", "import\t")):
            lines.append(relocate(line))
            continue
        directory = (path.parent / line.rstrip()).resolve()
        # An egg, or a VCS checkout in the environment's `src`, is not the project's code.
        is_installed = (
            directory.is_relative_to(path.parents[3].resolve())
            and (path.parents[3] / "pyvenv.cfg").exists()
        )
        lines.append(str(directory) if is_installed else relocate(str(directory)))
    return "\n".join(lines) + "\n"


def _copy_program(program: Path, overlay: Path, relocate: Relocate) -> None:
    destination = overlay / "bin" / program.name
    is_small_file = program.is_file() and program.stat().st_size <= MAX_SCRIPT_BYTES
    if not is_small_file or "\0" in (text := _read_text(program)):
        destination.symlink_to(program.resolve())
        return
    # The kernel limits a shebang's length, and allows no space in it.
    python = shlex.quote(str(overlay / "bin/python"))
    launcher = f"#!/bin/sh\n'''exec' {python} \"$0\" \"$@\"\n' '''\n"
    if shebang := _PYTHON_SHEBANG.match(text):
        _write_text(destination, launcher + relocate(text[shebang.end() :]))
    else:
        _write_text(destination, text.replace(str(program.parents[1]), str(overlay)))
    shutil.copymode(program, destination)


def _read_text(path: Path) -> str:
    return os.fsdecode(path.read_bytes())


def _write_text(path: Path, text: str) -> None:
    path.write_bytes(os.fsencode(text))
