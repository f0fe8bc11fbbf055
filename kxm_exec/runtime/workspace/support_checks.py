"""Finds the reasons why a project cannot run in a worktree. Functions raise `git_failed`."""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from kxm_compile.model.project import RUNTIME_FILE, Project
from kxm_exec.runtime.workspace.changes import format_paths
from kxm_exec.runtime.workspace.checkout import Checkout, UntrackedFiles
from kxm_exec.runtime.workspace.checkout_identity import find_top_level
from kxm_exec.runtime.workspace.python_environments import find_installed_sources

_SETTINGS_HINT = f"add to {RUNTIME_FILE}:\n  schema: kxm.runtime.v1\n  workspace:\n"
_SCRIPT_SUFFIXES = (".sh", ".py", ".js", ".mjs", ".rb")


def find_unsupported_features(
    project: Project, checkout: Checkout, base: str | None
) -> Iterator[str]:
    """Yield each feature of the repository that a worktree from `base`, or HEAD, cannot have."""
    assert project.settings
    if not checkout.head:
        yield "the repository has no commit yet; make one"
    for repository in project.settings.repositories.values():
        directory = (project.root / (repository.path or ".")).resolve()
        if directory.exists() and find_top_level(directory) != checkout.top_level:
            yield f"the project has several Git repositories (`{repository.id}` is separate)"
    if checkout.submodules:
        yield f"the repository has submodules ({format_paths(checkout.submodules)})"
    if checkout.is_sparse():
        yield "this is a sparse checkout"
    if base is None and checkout.has_conflicts():
        yield "the checkout has unresolved conflicts; resolve them, or pass --base HEAD"
    if (subdirectory := checkout.subdirectory) != ".":
        if base and not checkout.git.resolve_revisions(f"{base}:{subdirectory}")[0]:
            yield f"--base {base} has no directory `{subdirectory}`"
        if checkout.is_ignored(subdirectory):
            yield f"the repository at {checkout.top_level} ignores `{subdirectory}`"


def find_shadowing_packages(project: Project, checkout: Checkout, has_setup: bool) -> Iterator[str]:
    """Yield each installed copy of a package, which gates would test in place of the run's code."""
    top_level = checkout.top_level
    private_names = checkout.environment_paths  # A worktree has its own overlay of each.
    for name in [*private_names, *_list_gate_environments(project)]:
        is_private = any(top_level / name == top_level / other for other in private_names)
        if is_private and has_setup:
            continue
        for source in find_installed_sources(top_level / name, top_level, is_editable=False):
            problem = _describe_installed_copy(name, source)
            if is_private:
                argv = f'"{name}/bin/python", "-m", "pip", "install", "-e", "{source}"'
                problem += f", or {_SETTINGS_HINT}    setup: [{argv}]"
            yield problem


def find_shadowing_packages_after_setup(worktree: Checkout, original: Path) -> Iterator[str]:
    """Yield each copy that a setup installed, or inherited from `original` and did not replace."""
    top_level = worktree.top_level
    for name in worktree.environment_paths:
        sources = set(find_installed_sources(original / name, original, is_editable=False))
        sources -= set(find_installed_sources(top_level / name, top_level, is_editable=True))
        sources |= set(find_installed_sources(top_level / name, top_level, is_editable=False))
        for source in sorted(sources):
            yield _describe_installed_copy(name, source)


def find_missing_gate_files(
    project: Project, checkout: Checkout, files: UntrackedFiles, copied_paths: Sequence[str]
) -> Iterator[str]:
    """Yield each file that a gate names, and that the checkout has but a worktree would lack."""
    provided_paths = [*checkout.environment_paths, *copied_paths]
    for gate in (project.gates or {}).values():
        for argument in gate.argv:
            path = checkout.find_file(argument)
            if not path or any(Path(path).is_relative_to(name) for name in provided_paths):
                continue
            if path in files.omitted or (
                path not in files.included
                and checkout.is_ignored(path)
                and _is_script(checkout.top_level / path)
            ):
                yield (
                    f"gate `{gate.id}` needs `{argument}`, which Git does not track; if no"
                    f' `setup` command builds it, {_SETTINGS_HINT}    copy: ["{argument}"]'
                )


def _describe_installed_copy(environment_name: str, source: str) -> str:
    return (
        f"`{environment_name}` has a copy of the package in `{source}`, which gates would test"
        " in place of the run's code; reinstall it with `pip install -e`"
    )


def _list_gate_environments(project: Project) -> Iterator[str]:
    """Yield the prefix of each gate's program, which may be a Python environment."""
    for gate in (project.gates or {}).values():
        for name in gate.argv[:1]:
            if program := shutil.which(project.root.resolve() / name if "/" in name else name):
                yield str(Path(program).parent.parent)


def _is_script(path: Path) -> bool:
    """Distinguish a gate's program or script from a report that an earlier run of it wrote."""
    return path.suffix in _SCRIPT_SUFFIXES or bool(path.stat().st_mode & 0o100)
