"""Computes a hash of a project's configuration."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path

from kxm_compile.parsing.reader import read_document
from kxm_compile.pipeline.project_compiler import compile_project


def compute_config_revision(project_root: Path) -> str:
    """Return the hash of a valid project's parsed data. Comments and layout do not affect it."""
    compilation_unit = compile_project(project_root)
    project = compilation_unit.project
    assert project
    data_by_file = {name: project.get_file_data(name) for name in project.documents}
    for path in compilation_unit.workflow_files.values():
        document, _ = read_document(path, path.name, "yaml")
        data_by_file[path.relative_to(project_root).as_posix()] = document.data
    digest = hashlib.sha256()
    for name, data in sorted(data_by_file.items()):
        text = json.dumps(data, sort_keys=True, ensure_ascii=False, separators=(",", ":"))
        digest.update(f"{name}\0{text}\0".encode(errors="surrogatepass"))
    return f"sha256:{digest.hexdigest()}"
