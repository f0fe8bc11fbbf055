"""Redirects a run's commands from the user's checkout to its worktree, so gates test its code."""

from __future__ import annotations

import os
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from kxm_compile.model.project import HARNESSES_FILE, Project
from kxm_exec.runtime.journal.events import WorkspacePlanned
from kxm_exec.runtime.workspace import python_environments

_PATH_VARIABLES = ("PATH", "PYTHONPATH", "NODE_PATH", "VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT")
# A package manager rewrites these in place, which through a link would change the checkout's.
_NODE_STATE_FILES = (".cache", ".vite", ".package-lock.json", ".modules.yaml", ".yarn-integrity")


class Relocation:
    """Maps the paths of the checkout and its environments. Methods raise `OSError`."""

    def __init__(self, plan: WorkspacePlanned) -> None:
        self._plan = plan
        self._checkout, self._worktree = Path(plan.checkout), Path(plan.path)
        sources = [plan.checkout]
        if Path(plan.git_directory).name == ".git":
            # A linked checkout often shares the main one's virtual environment.
            sources.append(str(Path(plan.git_directory).parent))
        self._sources = sorted(set(sources), key=len, reverse=True)
        alternatives = "|".join(map(re.escape, self._sources))
        self._source_pattern = re.compile(rf"(?<![\w./-])(?:{alternatives})(?![\w.+@-])")

    def relocate_text(self, text: str) -> str:
        """Return `text` with the worktree's path in place of the checkout's."""
        return self._source_pattern.sub(lambda _: self._plan.path, text)

    def link_environments(self) -> None:
        """Give a new worktree the checkout's virtual environments and `node_modules`."""
        for name in self._plan.environment_paths:
            source, destination = self._checkout / name, self._worktree / name
            if not source.is_dir() or not destination.parent.is_dir() or destination.exists():
                continue
            if source.name == "node_modules":
                self._link_packages(source, destination)
            else:
                python_environments.create_overlay(source, destination, self.relocate_text)

    def relocate_variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        """Return the search path variables of `environment`, as the worktree needs them."""
        variables = {
            name: os.pathsep.join(map(self._relocate_path, environment[name].split(os.pathsep)))
            for name in _PATH_VARIABLES
            if environment.get(name)
        }
        hook_directory = self._worktree.parent / ".kxm-python"
        python_environments.install_import_hook(hook_directory, self._plan.path, self._sources)
        search_path = filter(None, [str(hook_directory), variables.get("PYTHONPATH")])
        variables["PYTHONPATH"] = os.pathsep.join(search_path)
        return variables

    def relocate_project(self, project: Project) -> Project:
        """Return `project` with the arguments of its gates and harnesses relocated."""
        gates = {
            gate_id: gate._replace(argv=tuple(self.relocate_argv(gate.argv)))
            for gate_id, gate in (project.gates or {}).items()
        }
        documents = dict(project.documents)
        if original := documents.get(HARNESSES_FILE):
            harnesses = {
                name: fields | {"argv": self._relocate_harness_argv(fields["argv"])}
                for name, fields in original.data["harnesses"].items()
                if "argv" in fields
            }
            data = original.data | {"harnesses": original.data["harnesses"] | harnesses}
            documents[HARNESSES_FILE] = replace(original, data=data)
        return replace(project, gates=gates, documents=documents)

    def relocate_argv(self, argv: Sequence[str], *, is_harness: bool = False) -> list[str]:
        """Return `argv` for the worktree. A harness may use the checkout's untracked files."""
        return [self._relocate_argument(argument, is_harness) for argument in argv]

    def _relocate_harness_argv(self, argv: Sequence[str | list[str]]) -> list[str | list[str]]:
        """As `relocate_argv`, where an item may be an optional group of arguments."""
        return [
            self._relocate_argument(item, is_harness=True)
            if isinstance(item, str)
            else self.relocate_argv(item, is_harness=True)
            for item in argv
        ]

    def _relocate_argument(self, argument: str, is_harness: bool) -> str:
        original = os.path.normpath(self._checkout / self._plan.subdirectory / argument)
        if not os.path.exists(original):  # noqa: PTH110
            return self.relocate_text(argument)
        if argument.startswith("/"):
            return self._relocate_path(argument)
        if not Path(original).is_relative_to(self._checkout):
            return self._relocate_path(original)
        is_missing = not (self._worktree / self._plan.subdirectory / argument).exists()
        return original if is_harness and is_missing and Path(original).is_file() else argument

    def _relocate_path(self, name: str) -> str:
        """Return the worktree's counterpart of the absolute path `name`, or else `name`."""
        path = Path(name)
        if not path.is_absolute():
            return name
        # The last component is not resolved, because `bin/python` links out of its environment.
        resolved = path.resolve() if os.path.isdir(path) else path.parent.resolve() / path.name  # noqa: PTH112
        for candidate in (name, str(resolved)):
            relocated = self.relocate_text(candidate)
            if relocated != candidate and os.path.exists(relocated):  # noqa: PTH110
                return relocated
        for environment in (resolved, *resolved.parents[:2]):
            if not os.path.isfile(environment / "pyvenv.cfg"):  # noqa: PTH113
                continue
            if python_environments.has_editable_install(environment, self.relocate_text):
                overlay = self._worktree.parent / f".venv-{zlib.crc32(bytes(environment)):08x}"
                python_environments.create_overlay(environment, overlay, self.relocate_text)
                return str(overlay / resolved.relative_to(environment))
        return name

    def _link_packages(self, source: Path, destination: Path) -> None:
        """Link each installed package. A link to one of the project's own leads to the worktree."""
        destination.mkdir()
        for entry in source.iterdir():
            link = destination / entry.name
            if entry.name in _NODE_STATE_FILES:
                continue
            if entry.is_symlink():
                link.symlink_to(self._relocate_link(entry))
            elif entry.is_dir() and (entry.name == ".bin" or entry.name.startswith("@")):
                self._link_packages(entry, link)
            else:
                link.symlink_to(entry)

    def _relocate_link(self, link: Path) -> str:
        target = link.resolve()
        return str(target) if "node_modules" in target.parts else self.relocate_text(str(target))
