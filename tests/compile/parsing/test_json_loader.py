import json

import pytest

from kxm_compile.parsing.reader import parse_document
from tests.compile.parsing.samples import (
    HUB,
    get_highlighted_text,
    get_parse_error,
    parse_valid,
)


@pytest.mark.parametrize(
    "text", ["\ufeff" + HUB, HUB.replace("\n", " \r\n"), HUB.replace("  ", "\t")]
)
def test_bom_crlf_and_tabs_are_accepted(text):
    assert parse_valid(text, "json").data == json.loads(HUB)


@pytest.mark.parametrize("text", ["", " \r\n\t", "\ufeff", "[]"])
def test_blank_input_parses_as_empty_array(text):
    assert parse_valid(text, "json").data == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *(("3.0", 3), ("1e3", 1000), ("3.5", 3.5), ("9" * 30, 1e30)),
        (r'"\ud83d\ude00"', "😀"),
        (r'"a\uD83Db\ude00"', "a\ufffdb\ufffd"),
        (r'"\ud83d\ud83d\ude00"', "\ufffd😀"),
        (r'"\\ud83d"', r"\ud83d"),
    ],
)
def test_numbers_and_surrogates_are_normalized(text, expected):
    [actual] = parse_valid(f"[{text}]", "json").data
    assert (actual, type(actual)) == (expected, type(expected))


@pytest.mark.parametrize("number", ["NaN", "Infinity", "-Infinity", "1e999", "9" * 5000], ids=len)
def test_numbers_must_be_finite(number):
    finding = get_parse_error(f'["NaN \\" 1e999", 1.5, {number}]', "json")
    assert (finding.code, get_highlighted_text(finding.location)) == ("non_json_number", number)


@pytest.mark.parametrize(
    ("prefix", "suffix", "expected_text"),
    [
        ('[{"a": 1}', ",\n]", "trailing comma"),
        ('[{"a": 1', ", }]", "trailing comma"),
        ("[\n", "// first\n{}]", "comments"),
        ("[{} ", "/* first */]", "comments"),
        ("[{", "'a': 1}]", "single quotes"),
        ("[{", "“a”: 1}]", "curly quotes"),
        ("[{", "id: 1}]", "no quotes"),
        ("[{} ", "{}]", "`,`"),
        ("[", "\xa0{}]", "U+00A0"),
        ('["one', '\ntwo"]', "line break"),
        ('["C:', '\\docs"]', "backslash"),
        ("[]\n", "[]", "one array"),
        ('[{"a": ', "1\n", "unexpected end of input"),
        ("[\n", "<<<<<<< HEAD\n", "merge conflict"),
        ("", "schema: kxm.workflow.v1\n", "must be a JSON array"),
        ("", "# flows\n- id: a\n", "looks like YAML"),
        ("", "```json\n[]\n```", "Markdown"),
        ("", "],", "expected a value"),
    ],
)
def test_syntax_error_reports_cause_and_offset(prefix, suffix, expected_text):
    finding = get_parse_error(prefix + suffix, "json")
    assert (finding.code, finding.location.span.start) == ("invalid_json", len(prefix))
    assert finding.message.startswith("Unexpected token")
    assert expected_text in f"{finding.message} {finding.help}"


def test_null_root_is_reported_as_not_an_array():
    assert get_parse_error("null", "json").code == "root_not_array"


def test_each_duplicate_key_reports_both_locations():
    text = r'[{"stages": [], "st\u0061ges": [{"\ud800": 1, "\udc00": {"a": 1, "a": 2}}]}]'
    document, findings = parse_document(text.encode(), "hub.json", "json")
    assert document.data is None
    assert [
        (get_highlighted_text(finding.related[0]), get_highlighted_text(finding.location))
        for finding in findings
    ] == [
        ('"stages"', r'"st\u0061ges"'),
        (r'"\ud800"', r'"\udc00"'),
        ('"a"', '"a"'),
    ]
    assert findings[2].related[0].span.start < findings[2].location.span.start
