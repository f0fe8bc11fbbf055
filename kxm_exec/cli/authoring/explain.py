"""The handler of `kxm explain`."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from kxm_compile.base.errors import UsageError
from kxm_compile.base.formatting import find_closest_match
from kxm_compile.base.terminal import escape_controls
from kxm_compile.catalog import Rule, load_rules
from kxm_compile.catalog.codes import CodeEntry, load_codes
from kxm_compile.catalog.listings import (
    Listing,
    format_command_line,
    list_failing_files,
    list_repairs,
)
from kxm_exec.cli.framework.output import print_result

_MAX_LINE_CHARACTERS = 88


def explain_code(code: str | None) -> None:
    """Print the documentation of `code`, or an index if it is None. Raises `rule_unknown`."""
    if code is None:
        _print_index()
        return
    # A code such as `invalid_json` is both a finding and a hub error.
    paragraphs: list[str] = []
    fields: dict[str, Any] = {}
    if rule := load_rules().get(code):
        paragraphs += _format_rule(rule)
        fields = _serialize_rule_summary(rule) | _serialize_rule_details(rule)
    if entry := load_codes().get(code):
        paragraphs += _format_entry(entry)
        fields = _serialize_entry(entry) | fields
    if not paragraphs:
        suggestion = find_closest_match(code, list_codes(), cutoff=0.6)
        hint = f"did you mean `{suggestion}`?" if suggestion else "`kxm explain` lists all codes"
        raise UsageError("rule_unknown", f"there is no code `{code}`; {hint}")
    print_result(escape_controls("\n\n".join(paragraphs)), **fields)


def list_codes() -> list[str]:
    """Return every documented code once, rule codes first."""
    return list({**load_rules(), **load_codes()})


def _print_index() -> None:
    rules, entries = load_rules().values(), load_codes().values()
    print_result(
        "\n".join([*_format_rule_index(rules), *_format_code_index(entries)]).lstrip(),
        rules=[_serialize_rule_summary(rule) for rule in rules],
        codes=[_serialize_entry(entry) for entry in entries],
    )


def _format_rule_index(rules: Iterable[Rule]) -> Iterator[str]:
    for title, members in groupby(rules, lambda rule: rule.family_title):
        family = list(members)
        width = max(len(rule.code) for rule in family)
        yield f"\n{title}"
        for rule in family:
            yield f"  {rule.code:{width}}  {rule.severity:7}  {rule.summary}"


def _format_code_index(entries: Iterable[CodeEntry]) -> Iterator[str]:
    for title, members in groupby(entries, lambda entry: entry.family_title):
        family = list(members)
        width = max(len(entry.code) for entry in family)
        yield f"\n{title}"
        for entry in family:
            yield f"  {entry.code:{width}}  {entry.summary}"


def _format_rule(rule: Rule) -> Iterator[str]:
    yield f"{rule.severity}[{rule.code}]: {rule.summary}"
    yield from map(_wrap_paragraph, rule.reason.split("\n\n"))
    scope = " in a project that is otherwise valid" if rule.base == "project" else ""
    yield f"Example\n\n  `{format_command_line(rule, rule.example)}` reports this{scope}."
    yield from map(_format_listing, list_failing_files(rule))
    yield "Repair"
    yield from map(_format_listing, list_repairs(rule))


def _format_entry(entry: CodeEntry) -> Iterator[str]:
    yield _wrap_paragraph(f"{entry.code} ({entry.family_title}): {entry.summary}")
    yield _wrap_paragraph(f"Next action: {entry.action}")


def _format_listing(listing: Listing) -> str:
    return f"  {listing.caption}\n\n{textwrap.indent(listing.text, ' ' * 6)}".rstrip()


def _wrap_paragraph(text: str) -> str:
    return textwrap.fill(text, _MAX_LINE_CHARACTERS, break_on_hyphens=False, break_long_words=False)


def _serialize_rule_summary(rule: Rule) -> dict[str, Any]:
    return {
        "code": rule.code,
        "severity": rule.severity,
        "reportedBy": rule.command,
        "family": rule.family,
        "summary": rule.summary,
    }


def _serialize_rule_details(rule: Rule) -> dict[str, Any]:
    return {
        "reason": rule.reason,
        "exampleCommand": format_command_line(rule, rule.example),
        "example": [_serialize_listing(listing) for listing in list_failing_files(rule)],
        "repair": [_serialize_listing(listing) for listing in list_repairs(rule)],
    }


def _serialize_entry(entry: CodeEntry) -> dict[str, Any]:
    return {
        "code": entry.code,
        "family": entry.family,
        "summary": entry.summary,
        "action": entry.action,
    }


def _serialize_listing(listing: Listing) -> dict[str, str]:
    return {"caption": listing.caption, "text": listing.text, "language": listing.language}
