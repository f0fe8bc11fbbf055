"""Renders the files of a starter project, and writes those that do not exist."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from kxm_compile.base.errors import KxmError, UsageError
from kxm_compile.base.files import write_atomic
from kxm_compile.model.project import PROJECT_FILE
from kxm_compile.parsing.reader import parse_document, read_document
from kxm_compile.schema_validation import check_schema
from kxm_exec.base.ids import generate_id
from kxm_exec.base.templates import load_template
from kxm_exec.harness import Harness, build_harnesses
from kxm_exec.harness.definition import DEFAULT_MODEL
from kxm_exec.harness.selection import load_harness
from kxm_exec.process import find_program
from kxm_exec.scaffold.detection import (
    find_setup_command,
    find_test_command,
    list_local_settings_files,
)

GATES_FILE = ".kxm/gates.yaml"
MODEL_FILE = ".kxm/models/primary.yaml"
_REPOSITORY_FILE = ".kxm/repo/repo.yaml"
_TEMPLATE_DIRECTORY = Path(__file__).with_name("starter")
_VENDORS_BY_HARNESS = {"claude": "anthropic", "codex": "openai"}
_MAX_NAME_CHARACTERS = 120


@dataclass(frozen=True, slots=True)
class StarterProject:
    project_root: Path
    harness: Harness
    test_command: list[str]
    new_files: dict[str, str]
    """The content of each file to write, by path relative to `project_root`."""
    existing_files: list[str]

    def write_files(self) -> None:
        """Write `new_files`. The project file is last, so an interrupted `init` can be repeated."""
        for name in sorted(self.new_files, key=lambda name: name == PROJECT_FILE):
            write_atomic(self.project_root / name, self.new_files[name].encode())


def plan_starter_project(
    project_root: Path,
    *,
    name: str | None = None,
    project_id: str | None = None,
    harness_name: str | None = None,
    model: str | None = None,
) -> StarterProject:
    """Return the starter project for `project_root`, without writing any file.

    Raises `invalid_option` if a value would make the project invalid, and
    `resource_directory_invalid` if a file or symbolic link has the path of a required directory.
    """
    harness = load_harness(harness_name or _detect_harness(project_root), project_root)
    model = model or DEFAULT_MODEL
    if harness.name == "pi" and model != DEFAULT_MODEL and "/" not in model:
        raise UsageError("invalid_option", "for pi, write --model as PROVIDER/MODEL")
    variables = {
        "id": project_id or _read_existing_project_id(project_root) or generate_id("prj"),
        "name": _get_default_name(project_root) if name is None else name,
        "harness": harness.name,
        "model": model,
        "vendor": _infer_vendor(harness.name, model),
    }
    if not all(value.isprintable() for value in variables.values()):
        message = "--name, --project-id and --model must each be one line of printable text"
        raise UsageError("invalid_option", message)
    test_command = find_test_command(project_root)
    detected = {
        "test_command": test_command,
        "setup_command": find_setup_command(project_root),
        "copied_files": list_local_settings_files(project_root),
    }
    files = _render_templates(variables | detected)
    _validate_file(files[PROJECT_FILE], "project")
    _validate_file(files[MODEL_FILE], "model")
    _check_directories(project_root, files)
    existing_files = [path for path in files if os.path.lexists(project_root / path)]
    new_files = {path: text for path, text in files.items() if path not in existing_files}
    return StarterProject(project_root, harness, test_command, new_files, existing_files)


def _detect_harness(project_root: Path) -> str:
    """Return the name of the first harness whose program is on PATH, or `pi`."""
    for name, harness in build_harnesses().items():
        if find_program(harness.program, project_root):
            return name
    return "pi"


def _get_default_name(project_root: Path) -> str:
    printable_name = "".join(filter(str.isprintable, project_root.name))
    return printable_name[:_MAX_NAME_CHARACTERS] or "project"


def _infer_vendor(harness_name: str, model: str) -> str:
    if "/" in model:
        return model.split("/")[0]
    return _VENDORS_BY_HARNESS.get(harness_name, harness_name)


def _read_existing_project_id(project_root: Path) -> str | None:
    """Return the project id that an interrupted `init` wrote, if any."""
    path = project_root / _REPOSITORY_FILE
    if not path.is_file():
        return None
    document, _ = read_document(path, _REPOSITORY_FILE, "yaml")
    project_id = document.get("projectId")
    return project_id if isinstance(project_id, str) else None


def _render_templates(variables: Mapping[str, object]) -> dict[str, str]:
    quote_string = partial(json.dumps, ensure_ascii=False)
    files = {}
    for path in sorted(_TEMPLATE_DIRECTORY.rglob("*.jinja")):
        relative_path = path.relative_to(_TEMPLATE_DIRECTORY).with_suffix("")
        template = load_template(str(path), path.name)
        text = template.render(variables, quote_string=quote_string)
        files[f".kxm/{relative_path.as_posix()}"] = text
    return files


def _validate_file(text: str, schema_name: str) -> None:
    document, findings = parse_document(text.encode(), schema_name, "yaml")
    for finding in findings or check_schema(document, schema_name):
        raise UsageError("invalid_option", "; ".join(filter(None, [finding.message, finding.help])))


def _check_directories(project_root: Path, file_names: Iterable[str]) -> None:
    directories: set[Path] = set()
    for name in file_names:
        directories.update(Path(name).parents[:-1])
    for directory in sorted(directories):
        path = project_root / directory
        if path.is_symlink() or (path.exists() and not path.is_dir()):
            message = f"`{directory.as_posix()}` must be a directory, not a file or symbolic link"
            raise KxmError("resource_directory_invalid", message)
