import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kxm_compile.model.template import (
    format_filter_value,
    get_event_name,
    parse_path,
    parse_template,
)


def render_values(text, payload):
    return "|".join(parse_template(text).get_values(payload))


@pytest.mark.parametrize(
    ("value", "inserted", "compared"),
    [
        ("null", "", ""),
        ('"café 😀"', "café 😀", "café 😀"),
        ("true", "true", "true"),
        ("1.0", "1", "1"),
        ("100", "100", "100"),
        ("-0.0", "0", "0"),
        ("-12.50", "-12.5", "-12.5"),
        ("1e20", "100000000000000000000", "100000000000000000000"),
        ("1e21", "1e+21", "1e+21"),
        ("1e-6", "0.000001", "0.000001"),
        ("1.5e-7", "1.5e-7", "1.5e-7"),
        ("9007199254740993", "9007199254740992", "9007199254740992"),
        ("[-1e999]", "[null]", "-Infinity"),
        ('["a"]', '["a"]', "a"),
        ("[1.0, null, [2, {}]]", "[1,null,[2,{}]]", "1,,2,[object Object]"),
        ('{"b":"é\\n","10":1,"2":2,"01":3}', '{"2":2,"10":1,"b":"é\\n","01":3}', "[object Object]"),
    ],
)
def test_values_are_formatted_as_in_javascript(value, inserted, compared):
    assert render_values("{{v}}", {"v": json.loads(value)}) == inserted
    assert format_filter_value(json.loads(value)) == compared


def test_paths_traverse_objects_only():
    payload = {"items": ["a"], "a.b": 1, "s": "text", "": {"": "empty"}}
    assert (
        render_values("{{items.0}}|{{items.length}}|{{a.b}}|{{s.length}}|{{.}}", payload)
        == "||||empty"
    )
    assert parse_path("fields.Story Points..x") == ("fields", "Story Points", "", "x")


def test_inserted_value_is_not_parsed_as_a_template():
    assert (
        parse_template("Do {{a}} {{ b }}").substitute_values(["{{b}}", "{% x %}"])
        == "Do {{b}} {% x %}"
    )


@given(
    st.lists(st.sampled_from(["{{", "}}", "{", "}", "a", ".", " ", "\n", "[", "\ufeff", "\x85"]))
)
def test_grammar_matches_the_published_pattern(tokens):
    text = "".join(tokens)
    matches = re.finditer(r"\{\{[ \n\ufeff]*([a-zA-Z0-9_.-]+)[ \n\ufeff]*\}\}", text)
    actual = [
        (*placeholder.span, ".".join(placeholder.path))
        for placeholder in parse_template(text).placeholders
    ]
    assert actual == [(*match.span(), match[1]) for match in matches]


def test_malformed_placeholders_stay_literal_and_have_spans():
    text = '{{items[0]}} {{issue.key} {a.b}} {"a":{"b":1}} {{{ok}}}'
    template = parse_template(text)
    malformed = [text[span.start : span.end] for span in template.malformed_spans]
    assert malformed == ["{{items[0]}}", "{{issue.key}", "{a.b}}"]
    assert template.substitute_values(["1"]) == text.replace("{{ok}}", "1")


def test_json_serialization_stops_once_past_max_length():
    [value] = parse_template("{{a}}").get_values({"a": ["item"] * 10_000}, 50)
    assert 50 < len(value) < 80 and value.endswith("[truncated]")


@pytest.mark.parametrize(
    ("payload", "header", "event"),
    [
        ({"webhookEvent": "a"}, " push ", "push"),
        ({"webhookEvent": " a ", "event": "b"}, " ", "a"),
        ({"webhookEvent": None, "event": "b"}, None, "b"),
        ({"webhookEvent": 3, "event": "b"}, None, None),
        ({"webhookEvent": "", "event": "b"}, None, None),
    ],
)
def test_event_name_precedence(payload, header, event):
    assert get_event_name(payload, header) == event
