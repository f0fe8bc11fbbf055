"""Formats diagnostics as a SARIF 2.1.0 log."""

from __future__ import annotations

import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any
from urllib.parse import quote

from kxm_compile.base.version import VERSION
from kxm_compile.catalog import load_rules
from kxm_compile.diagnostics.diagnostic import Diagnostic
from kxm_compile.diagnostics.source_range import SourceRange
from kxm_compile.reporting.paths import use_repository_paths

_SCHEMA_URL = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)
# In SARIF messages, unescaped brackets form links and braces form placeholders.
_MESSAGE_ESCAPES = str.maketrans({"[": "\\[", "]": "\\]", "{": "{{", "}": "}}"})


def build_sarif_log(diagnostics: Sequence[Diagnostic]) -> dict[str, Any]:
    """Return a SARIF log with one run that contains `diagnostics` and their rules."""
    diagnostics = use_repository_paths(diagnostics)
    codes = sorted({diagnostic.code for diagnostic in diagnostics})
    driver = {
        "name": "kxm-toolkit",
        "version": VERSION,
        "rules": list(map(_serialize_rule, codes)),
    }
    fingerprints = _compute_fingerprints(diagnostics)
    run = {
        "tool": {"driver": driver},
        "columnKind": "unicodeCodePoints",
        "results": [
            _serialize_result(diagnostic, codes.index(diagnostic.code), fingerprint)
            for diagnostic, fingerprint in zip(diagnostics, fingerprints, strict=True)
        ],
    }
    return {"$schema": _SCHEMA_URL, "version": "2.1.0", "runs": [run]}


def _compute_fingerprints(diagnostics: Sequence[Diagnostic]) -> Iterator[str]:
    """Yield a unique value for each diagnostic that does not depend on its line or column."""
    occurrence_counts: Counter[str] = Counter()
    for diagnostic in diagnostics:
        # The first quoted name distinguishes findings at one location, such as two missing fields.
        # A reworded message must keep that name, or its fingerprint changes.
        subject = re.findall("`[^`]*`", diagnostic.message)[:1]
        location = [diagnostic.file, diagnostic.logical_path, diagnostic.step, diagnostic.outcome]
        digest = sha256(json.dumps([diagnostic.code, *location, subject]).encode()).hexdigest()
        occurrence_counts[digest] += 1
        yield f"{digest[:32]}:{occurrence_counts[digest]}"


def _serialize_rule(code: str) -> dict[str, Any]:
    rule = load_rules()[code]
    return {
        "id": code,
        "shortDescription": {"text": rule.summary},
        "fullDescription": {"text": rule.reason},
        "help": {"text": f"Run `kxm explain {code}` for an example and its fix."},
        "defaultConfiguration": {"level": rule.severity},
    }


def _serialize_result(diagnostic: Diagnostic, rule_index: int, fingerprint: str) -> dict[str, Any]:
    return {
        "ruleId": diagnostic.code,
        "ruleIndex": rule_index,
        "level": diagnostic.severity,
        "message": {"text": diagnostic.format_explanation().translate(_MESSAGE_ESCAPES)},
        "locations": [_serialize_location(diagnostic.source_range)],
        "relatedLocations": [
            {"id": index, **_serialize_location(source_range)}
            for index, source_range in enumerate(diagnostic.related)
        ],
        "partialFingerprints": {"kxmFinding/v1": fingerprint},
    }


def _serialize_location(source_range: SourceRange) -> dict[str, Any]:
    region = {
        "startLine": source_range.line,
        "startColumn": source_range.column,
        "endLine": source_range.end_line,
        "endColumn": source_range.end_column,
    }
    path = Path(source_range.file)
    uri = path.as_uri() if path.is_absolute() else quote(os.fsencode(path.as_posix()))
    location = {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": region}}
    return location | (
        {"message": {"text": source_range.label.translate(_MESSAGE_ESCAPES)}}
        if source_range.label
        else {}
    )
