import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tests.compile.parsing.samples import (
    WORKFLOW,
    get_highlighted_text,
    get_parse_error,
    parse_valid,
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *((word, word) for word in ("on", "no", "yes", "off", "y", "2026-01-02", "1_000", "1:30")),
        *((word, word) for word in ("0b1", "-0x1", "+.nan", "1e", ".", "tRUE", "١٢", "<<", "=")),
        *(("010", 10), ("0o17", 15), ("0x1F", 31), ("+1", 1), ("-0.0", 0), (".5", 0.5)),
        *(("3.0", 3), ("1e3", 1000), ("3.", 3), ("3.5", 3.5), ("9" * 30, 1e30)),
        *(("true", True), ("False", False), ("~", None), ("NULL", None), ("", None)),
        *(("'3'", "3"), ("!!str 3", "3"), ("! 3", "3"), ("!!int '3'", 3), ("!!seq []", [])),
        ("{on: 1, '<<': {b: 2}}", {"on": 1, "<<": {"b": 2}}),
    ],
)
def test_scalars_have_yaml_1_2_core_types(text, expected):
    actual = parse_valid(f"a: {text}\n").data["a"]
    assert (actual, type(actual)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a: x\n\t\n \t \nb: 1\t\n", "x"),
        ("a: x\r\n\t\r\n\t# note\r\nb: 1\r\n", "x"),
        ("a: |\n  make:\n  \t# keep\n", "make:\n\t# keep\n"),
        ("a: one\u2028two\x85three", "one\u2028two\x85three"),
        ("a: |\n  one\u2029two\n", "one\u2029two\n"),
        (r'a: "\ud83d\ude00 \u00e9"', "😀 é"),
        (r'a: "\ud83d!"', "\ufffd!"),
        (r'a: "\\ud83d"', r"\ud83d"),
        (r"a: '\ud83d\ude00'", r"\ud83d\ude00"),
    ],
)
def test_yaml_1_2_whitespace_and_escapes_are_accepted(text, expected):
    assert parse_valid(text).data["a"] == expected


@pytest.mark.parametrize(
    ("text", "code", "expected_text", "highlighted_text"),
    [
        ("on: &r {passed: a}\nb: *r", "anchor_forbidden", "inline the value", "&r {"),
        ("a: *bold* text", "invalid_yaml", "quotes", "*"),
        ("a: *r", "alias_forbidden", "inline the value", "*r"),
        ("a: !include b", "yaml_warning", "unknown", "!include b"),
        ("a: !!int b", "yaml_warning", "does not match", "!!int b"),
        ("a: !!timestamp 2026-01-02", "tag_forbidden", "!!timestamp", "!!timestamp 2026-01-02"),
        ("a: !<%c0%80> b", "invalid_yaml", "tag", ""),
        ("%UNKNOWN\n---\na: 1", "yaml_warning", "directive", "%UNKNOWN"),
        ("a:\n\tb: 1", "invalid_yaml", "tabs", "\t"),
        ("a: 1\n---\nb: 2", "invalid_yaml", "second document", "---"),
        ("a: Note: this", "invalid_yaml", "quotes", ":"),
        ("a: `code` first", "invalid_yaml", "quotes", "`"),
        ("a:\n  b: 1\n c: 2", "invalid_yaml", "indent", "c"),
        ("a: 1\nb:2\nc: 3", "invalid_yaml", "with the space", "b"),
        ('a: "open\nb: 1', "invalid_yaml", "unterminated", '"'),
        ("a: {b: 1\nc: 2", "invalid_yaml", "`}` is missing", ":"),
        (r'a: "C:\docs"', "invalid_yaml", "single quotes", "\\"),
        ("é: \x1b[1m", "invalid_yaml", "U+001B", "\x1b"),
        ("a: 1\n<<<<<<< HEAD\nb: 1\n=======\n", "invalid_yaml", "merge conflict", "<"),
        ("```yaml\na: 1\n```\n", "invalid_yaml", "Markdown", "`"),
        ("a:\xa01\nb: 2\n", "invalid_yaml", "no-break space", "\xa0"),
        ("a: 1\nb:\xa02\nc: 3", "invalid_yaml", "no-break space", "\xa0"),
        ("1: a", "non_string_key", "quotes", "1"),
        ("a: {{name}}", "non_string_key", "quotes", "{"),
        *((f"a: {n}", "non_json_number", "finite", n) for n in (".inf", ".NaN", "-1e999")),
        *((f"a: {n}", "non_json_number", "finite", n) for n in ("9" * 5000, "0x" + "f" * 5000)),
        ("", "root_not_object", "empty", ""),
        ("# only a comment\n", "root_not_object", "empty", ""),
        ("words", "root_not_object", "mapping", "words"),
    ],
    ids=lambda value: value[:20],
)
def test_parse_error_reports_cause_and_location(text, code, expected_text, highlighted_text):
    finding = get_parse_error(text)
    assert (finding.code, get_highlighted_text(finding.location)) == (code, highlighted_text)
    assert expected_text in f"{finding.message} {finding.help}"


def test_duplicate_key_reports_both_locations():
    text = "on: {failed: fix, passed: a, 'failed': ship}"
    finding = get_parse_error(text)
    assert (finding.code, finding.message) == ("invalid_yaml", "duplicate key `failed`")
    assert finding.related[0].span.start == text.index("failed")
    assert get_highlighted_text(finding.location) == "'failed'"


def format_flow_list(size):
    return f"[{','.join(['0'] * size)}]"


def format_flow_mapping(size):
    return "{" + ",".join(f"k{n}: 0" for n in range(size)) + "}"


@pytest.mark.parametrize(
    ("code", "build_text", "max_size"),
    [
        ("document_too_large", lambda n: "a: 1 #".ljust(n, "x"), 262_144),
        ("depth_limit", lambda n: "{a: " * n + "0" + "}" * n, 15),
        ("depth_limit", lambda n: "a: " + "[" * n + "0" + "]" * n, 29),
        ("collection_limit", lambda n: f"a: {format_flow_list(n)}", 4_096),
        ("collection_limit", format_flow_mapping, 4_096),
        ("scalar_limit", lambda n: "a: " + "é" * n, 32_768),
        # The root mapping, its pair, its key and six lists also count as nodes.
        (
            "node_limit",
            lambda n: f"a: [{f'{format_flow_list(4000)},' * 4}{format_flow_list(n)}]",
            375,
        ),
    ],
)
def test_limits_are_exact(code, build_text, max_size):
    parse_valid(build_text(max_size))
    assert get_parse_error(build_text(max_size + 1)).code == code


def test_key_limit_is_enforced():
    assert get_parse_error(f"a: [{f'{format_flow_mapping(3000)},' * 3}]").code == "key_limit"


def test_extreme_nesting_is_rejected():
    assert get_parse_error("a: " + "[" * 250_000).code == "depth_limit"


def test_bom_and_crlf_do_not_change_data():
    assert parse_valid("\ufeff" + WORKFLOW.replace("\n", "\r\n")).data == parse_valid(WORKFLOW).data


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**53), 2**53) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=10,
)


@given(JSON_VALUES)
def test_json_and_pyyaml_output_round_trips(value):
    data = {"a": value}
    assert parse_valid(json.dumps(data)).data == data
    assert parse_valid(yaml.safe_dump(data, default_style='"')).data == data
