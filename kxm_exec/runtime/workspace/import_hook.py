"""Makes any Python interpreter of a run import the worktree's code in place of the checkout's.

This file is copied beside the worktree as `sitecustomize.py`, and found through `PYTHONPATH`. It
covers the environments that have no overlay, such as Conda's or one that a gate's script activates.
It runs in the project's interpreter, so it uses only the standard library of Python 3.7.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec, spec_from_file_location


class WorktreeFinder:
    """Relocates `sys.path`, and the results of the finders that editable installs add."""

    def __init__(self, worktree: str, checkouts: list[str]) -> None:
        self._worktree, self._checkouts = worktree, checkouts
        prefixes = {os.path.realpath(prefix) for prefix in (sys.prefix, sys.base_prefix)}
        self._kept_prefixes = (f"{worktree}/", *(f"{prefix}/" for prefix in prefixes))

    def relocate_path(self, name: str) -> str:
        """Return the worktree's counterpart of `name`, unless that is an installed package."""
        path = f"{os.path.realpath(name)}/"
        if not name.startswith("/") or "/site-packages/" in path:
            return name
        for checkout in self._checkouts:
            kept = tuple(item for item in self._kept_prefixes if item.startswith(f"{checkout}/"))
            if path.startswith(f"{checkout}/") and not path.startswith(kept):
                return self._worktree + path[len(checkout) : -1]
        return name

    def find_spec(self, name: str, path: None = None, target: None = None) -> ModuleSpec | None:
        """Return the spec of the first later finder that has one, relocated."""
        finders: list[object] = list(sys.meta_path)
        for finder in finders[finders.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec and spec.origin:
                origin = self.relocate_path(spec.origin)
                return spec if origin == spec.origin else spec_from_file_location(name, origin)
        return None


def _install_finder(directory: str) -> None:
    with open(f"{directory}/paths", "rb") as file:  # noqa: PTH123
        worktree, *checkouts = os.fsdecode(file.read()).split("\0")
    finder = WorktreeFinder(worktree, checkouts)
    sys.path[:] = [finder.relocate_path(name) for name in sys.path if name != directory]
    sys.meta_path.insert(sys.meta_path.index(PathFinder) + 1, finder)  # type: ignore[arg-type]
    # Run the `sitecustomize` that this one shadows.
    spec = PathFinder.find_spec("sitecustomize")
    if spec and spec.loader:
        spec.loader.exec_module(module_from_spec(spec))


if __name__ == "sitecustomize":
    _install_finder(__file__.rpartition("/")[0])
