"""Loads the documentation of each diagnostic code, with a failing example and its repair.

Each family of rules is one TOML file in this directory: a `title`, then a table for each code.

    title = "Transitions"

    [transition_target_unknown]
    summary = "A transition leads to a step that does not exist."
    reason = "The rationale and the fix. Markdown; a blank line starts a paragraph."
    base = "workflow"
    example."flow.yaml" = [["passed: verify", "passed: verfy"]]
    repair."flow.yaml" = [["verfy", "verify"]]

These keys are optional:

    severity            "error" (the default), "warning" or "note": the example's severity
    command             the reporting command: "validate" (the default), "lint" or "test"
    base                the name of the example's initial files in `_bases.toml`
    args                the command's arguments, run in the example's directory; default `["."]`
    env                 a table of environment variables
    repair_args         the repair's arguments, if they differ from `args`
    repair_env          the repair's environment, if it differs from `env`

`example` changes the base, and `repair` changes the example. Each maps a path to one of:

    '''text'''                            the whole file
    [["old", "new"], ...]                 replacements in the file; each `old` occurs once
    false                                 deletes the file
    { link = "other.yaml" }               a symbolic link
    { text = "café", encoding = "cp1252" }
    { text = "a: [{fill}]", fill = "{n}, ", times = 5000 }      `{n}` counts from 0

An entry with no `repair`, `repair_args` or `repair_env` uses its base as the repair.
"""

from __future__ import annotations

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

from kxm_compile.catalog.examples import Example, apply_changes
from kxm_compile.diagnostics.findings import Severity

_CATALOG_DIRECTORY = Path(__file__).parent


@dataclass(frozen=True, slots=True)
class Rule:
    """The catalog entry of one diagnostic code."""

    code: str
    family: str
    """The stem of the TOML file that defines the rule."""
    family_title: str
    severity: Severity
    command: Literal["validate", "lint", "test"]
    summary: str
    reason: str
    base: str | None
    example: Example
    repair: Example


@cache
def load_rules() -> Mapping[str, Rule]:
    """Return every rule by its code, ordered by family."""
    rules = {}
    for path in sorted(_CATALOG_DIRECTORY.glob("[a-z]*.toml")):
        entries = _read_toml(path)
        title = entries.pop("title")
        for code, entry in entries.items():
            rules[code] = _build_rule(code, path.stem, title, entry)
    return rules


@cache
def load_bases() -> Mapping[str, Example]:
    """Return the valid base files of the examples, by base name."""
    tables = _read_toml(_CATALOG_DIRECTORY / "_bases.toml")
    return {name: Example(apply_changes({}, files)) for name, files in tables.items()}


def _build_rule(code: str, family: str, title: str, entry: Mapping[str, Any]) -> Rule:
    base_files = load_bases()[entry["base"]].files if "base" in entry else {}
    args, env = tuple(entry.get("args", ["."])), entry.get("env", {})
    failing_files = apply_changes(base_files, entry.get("example", {}))
    if entry.keys() & {"repair", "repair_args", "repair_env"}:
        repaired_files = apply_changes(failing_files, entry.get("repair", {}))
    else:
        repaired_files = dict(base_files)
    return Rule(
        code=code,
        family=family,
        family_title=title,
        severity=entry.get("severity", "error"),
        command=entry.get("command", "validate"),
        summary=entry["summary"],
        reason=entry["reason"].strip(),
        base=entry.get("base"),
        example=Example(failing_files, args, env),
        repair=Example(
            repaired_files, tuple(entry.get("repair_args", args)), entry.get("repair_env", env)
        ),
    )


def _read_toml(path: Path) -> dict[str, Any]:
    return tomllib.loads(path.read_text(encoding="utf-8"))
