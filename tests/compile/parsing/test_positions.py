import json
from unittest.mock import Mock

import pytest

from kxm_compile.diagnostics.document import Document, Span
from kxm_compile.parsing import json_outline
from kxm_compile.parsing.excerpts import resolve_source_range
from kxm_compile.parsing.positions import find_entry, resolve_span
from tests.compile.parsing.samples import (
    HUB,
    SAMPLES,
    WORKFLOW,
    get_highlighted_text,
    iter_key_paths,
    parse_valid,
)


def get_span_text(document, span):
    return document.text[span.start : span.end]


@pytest.mark.parametrize("syntax", SAMPLES)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_each_entry_spans_its_key_and_value(syntax, line_end):
    document = parse_valid(SAMPLES[syntax].replace("\n", line_end), syntax)
    for key_path in iter_key_paths(document.data):
        entry = find_entry(document, key_path)
        text = get_span_text(document, entry.value)
        if syntax == "json":
            reparsed = json.loads(text)
        else:
            column = entry.value.start - document.text.rfind("\n", 0, entry.value.start)
            prefix = "a: " if text[0] == "|" else "a:\n"
            indented = (" " * (column - 1) + text).replace("\n", "\n ")
            reparsed = parse_valid(f"{prefix} {indented}\n").data["a"]
        assert reparsed == document.get(*key_path)
        if key_path and isinstance(key_path[-1], str):
            assert get_span_text(document, entry.key).strip('"') == key_path[-1]


@pytest.mark.parametrize("syntax", SAMPLES)
def test_bom_and_crlf_do_not_change_source_ranges(syntax):
    lf_document = parse_valid(SAMPLES[syntax], syntax)
    crlf_document = parse_valid("\ufeff" + SAMPLES[syntax].replace("\n", "\r\n"), syntax)
    for key_path in iter_key_paths(lf_document.data):
        assert resolve_source_range(crlf_document.locate_value(*key_path)) == resolve_source_range(
            lf_document.locate_value(*key_path)
        )
        assert resolve_source_range(crlf_document.locate_key(*key_path)) == resolve_source_range(
            lf_document.locate_key(*key_path)
        )


@pytest.mark.parametrize("syntax", SAMPLES)
def test_columns_count_code_points(syntax):
    source_range = resolve_source_range(
        parse_valid(r'{"é😀": "\ud83d\ude00", "b": 1}', syntax).locate_value("b")
    )
    assert (source_range.line, source_range.column) == (1, 29)


@pytest.mark.parametrize(
    ("syntax", "key_path", "text"),
    [
        ("yaml", ("steps", 1), "id: review"),
        ("yaml", ("steps", 0, "on"), "on"),
        ("yaml", ("steps", 0, "model"), "{profile: primary}"),
        ("yaml", ("steps", 0, "absent", 3), "id: plan"),
        ("yaml", ("limits", "absent"), "limits"),
        ("yaml", (), "schema: kxm.workflow.v1"),
        ("json", (0, "stages", 1), '"id": "build"'),
        ("json", (0, "stages"), '"stages"'),
        ("json", (0, "requirePlanHash"), '["build"]'),
        ("json", (0, "absent"), '"id": "triage"'),
    ],
)
def test_collections_and_missing_keys_highlight_a_key_or_first_entry(syntax, key_path, text):
    assert (
        get_highlighted_text(parse_valid(SAMPLES[syntax], syntax).locate_value(*key_path)) == text
    )


def test_empty_value_highlights_its_key():
    assert get_highlighted_text(parse_valid("a:\nb: 1").locate_value("a")) == "a"


def test_entries_expose_collection_style_and_children():
    document = parse_valid(WORKFLOW)
    assert find_entry(document, ("limits",)).is_flow
    assert not find_entry(document, ("steps", 0)).is_flow
    assert list(find_entry(document, ("steps", 1, "on")).get_children()) == ["passed", "failed"]
    assert find_entry(document, ("steps", 9)) is None


def test_document_without_text_resolves_to_empty_span():
    assert resolve_span(Document("stored", "json", data=[{}]).locate_value(0, "id")) == Span(0, 0)


def test_only_collections_on_the_key_path_are_scanned(monkeypatch):
    document = parse_valid(json.dumps(json.loads(HUB) * 1000), "json")
    scan_spy = Mock(wraps=json_outline._iter_child_offsets)
    monkeypatch.setattr(json_outline, "_iter_child_offsets", scan_spy)
    assert get_highlighted_text(document.locate_value(999, "stages", 1, "id")) == '"build"'
    assert get_highlighted_text(document.locate_value(999, "stages", 1, "maxAttempts")) == "3"
    assert scan_spy.call_count == 4
