"""Identifies a file's type, and reads it into tokens."""

from __future__ import annotations

import re
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from kxm_compile.base import source_files
from kxm_compile.base.paths import find_project_root
from kxm_compile.diagnostics.document import KeyPath
from kxm_compile.parsing.reader import MAX_BYTES, parse_document
from kxm_compile.pipeline.discovery import DEFINITION_SUFFIXES, get_syntax
from kxm_compile.pipeline.layout import RESOURCE_SCHEMAS
from kxm_compile.schema_validation.registry import list_schema_names, load_schema
from kxm_exec.lsp.scanner import Token, list_tokens

_DIRECTORY_SCHEMAS = RESOURCE_SCHEMAS | {"tests": "workflow-test", "repo": "repository"}
_SCHEMA_FIELD = re.compile(r"""^[\s{]{0,8}["']?schema["']?: *["']?(kxm\.[\w.-]+)""", re.MULTILINE)
_HUB_FIELD = re.compile(r'"(?:promptTemplate|secretEnv)"')


class SourceFile(NamedTuple):
    """A KXM file, which may be invalid."""

    path: Path
    schema_name: str
    text: str
    tokens: list[Token]

    def get_value(self, key_path: KeyPath) -> str | None:
        """Return the source text of the scalar at `key_path`, or None."""
        values = (token for token in self.tokens if not token.is_key)
        return next((token.text for token in values if token.key_path == key_path), None)


def read_text(path: Path) -> str:
    """Return the text of the file at `path` with any BOM, or "" if it is not a readable file."""
    with suppress(OSError):
        if source_files.is_file(path):
            content = source_files.get_provider().read_bytes(path, MAX_BYTES[get_syntax(path)] + 1)
            return content.decode("utf-8", "replace")
    return ""


def get_schema_name(path: Path, text: str) -> str | None:
    """Return the name of the schema for `text` at `path`, or None if it is not a KXM file."""
    if path.suffix.lower() not in DEFINITION_SUFFIXES:
        return None
    if get_syntax(path) == "json":
        return "hub" if _HUB_FIELD.search(text) else None
    if path.parent.parent.name == ".kxm" and path.parent.name in _DIRECTORY_SCHEMAS:
        return _DIRECTORY_SCHEMAS[path.parent.name]
    if path.parent.name == ".kxm" and path.stem in list_schema_names():
        return path.stem
    match = _SCHEMA_FIELD.search(text.lstrip("\ufeff"))
    return _get_schema_names_by_id().get(match[1]) if match else None


def read_source_file(path: Path) -> SourceFile | None:
    """Return the file at `path`, or None if it is not a KXM file."""
    return _parse_source_file(path, read_text(path))


def list_yaml_files(directory: Path) -> list[Path]:
    """Return the YAML files directly in `directory`."""
    names = source_files.list_names(directory)
    return [directory / name for name in names if name.endswith((".yaml", ".yml"))]


def list_project_files(root: Path) -> list[Path]:
    """Return the YAML files in the `.kxm` directory of the project at `root`."""
    directories = (root / ".kxm" / name for name in ("", *_DIRECTORY_SCHEMAS))
    return [path for directory in directories for path in list_yaml_files(directory)]


def find_owning_root(path: Path) -> Path | None:
    """Return the root of the project whose `.kxm` directory contains `path`, or None."""
    root = find_project_root(path.parent)
    return root if root and path.is_relative_to(root / ".kxm") else None


@lru_cache(maxsize=32)
def _parse_source_file(path: Path, text: str) -> SourceFile | None:
    schema_name = "hub" if _is_incomplete_hub_file(path, text) else get_schema_name(path, text)
    if not schema_name:
        return None
    document, _ = parse_document(text.encode(), str(path), get_syntax(path))
    return SourceFile(path, schema_name, document.text, list_tokens(document))


def _is_incomplete_hub_file(path: Path, text: str) -> bool:
    """Return whether `text` looks like the start of a hub file, which gets no diagnostics yet."""
    if path.suffix.lower() != ".json" or not text.lstrip("\ufeff \t\r\n").startswith("["):
        return False
    return ".kxm" in path.parts or ('"id"' in text and '"project"' in text)


@cache
def _get_schema_names_by_id() -> dict[str | None, str]:
    return {
        load_schema(name).get("properties", {}).get("schema", {}).get("const"): name
        for name in list_schema_names()
    }
