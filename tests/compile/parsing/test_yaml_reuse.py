"""Batched events, retained events and cached scalars change no result."""

import pytest

from kxm_compile.parsing.excerpts import resolve_source_range
from kxm_compile.parsing.reader import parse_document


def parse_yaml(text):
    return parse_document(text.encode(), "test.yaml", "yaml")


@pytest.mark.parametrize("entry_count", [0, 252, 253, 254, 255, 1000])
def test_an_earlier_error_precedes_a_syntax_error(entry_count):
    entries = "".join(f"key{index}: value\n" for index in range(entry_count))
    _, (anchor_error,) = parse_yaml(f"{entries}first: &anchor 1\nsecond: [\n")
    _, (syntax_error,) = parse_yaml(f"{entries}first: 1\nsecond: [\n")
    assert (anchor_error.code, syntax_error.code) == ("anchor_forbidden", "invalid_yaml")


def test_quotes_and_tags_apply_to_a_recurring_scalar():
    document, _ = parse_yaml("values: [17, '17', !!str 17, 17]")
    assert document.data == {"values": [17, "17", "17", 17]}


def test_a_document_is_located_after_another_was_loaded():
    first, _ = parse_yaml("other: 1\nretained: 2\n")
    second, _ = parse_yaml("retained: 3\n")
    locations = [document.locate_key("retained") for document in (first, second)]
    assert [resolve_source_range(location).line for location in locations] == [2, 1]
