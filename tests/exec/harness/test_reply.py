import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kxm_exec.harness import AgentReply, parse_reply
from kxm_exec.harness.reply import find_trailing_object

PASSING_REPLY = '{"outcome": "passed", "summary": "ok"}'
JSON_VALUES = st.recursive(
    st.none() | st.integers() | st.text('{}"\\`é\n :'),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text('{}"\\'), inner, max_size=3)
    ),
    max_leaves=8,
)


@pytest.mark.parametrize(
    "text",
    [
        PASSING_REPLY,
        f"Done: {PASSING_REPLY}\r\n",
        f"```json\n{PASSING_REPLY}\n```\n",
        f"````\r\n{PASSING_REPLY}\r\n````",
        f"~~~\n{PASSING_REPLY}\n~~~",
        f'A 5" disk, a stray {{ and a }} or two }}.\n{PASSING_REPLY}',
        f'First {{"outcome": "failed"}}, but then\n{PASSING_REPLY}',
        f'My "verdict": {PASSING_REPLY}',
    ],
)
def test_trailing_object_is_found_after_any_prefix(text):
    assert parse_reply(text) == AgentReply("passed", "ok", {}, None)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "passed",
        f"{PASSING_REPLY} but I am not sure",
        f"[{PASSING_REPLY}]",
        "{'outcome': 'passed'}",
        f'{{"outcome": "failed", "quoted": {PASSING_REPLY}',
        f'{{"outcome": "failed", "quoted": [{PASSING_REPLY}',
    ],
)
def test_text_without_trailing_object_has_no_reply(text):
    assert parse_reply(text) is None


def test_nested_outcome_is_ignored():
    assert parse_reply(f'{{"outcome": "failed", "inner": {PASSING_REPLY}}}').outcome == "failed"
    assert parse_reply(f'{{"inner": {PASSING_REPLY}}}').outcome is None


@given(
    st.text('{}"\\`x\n'), st.dictionaries(st.text('{}"\\'), JSON_VALUES, max_size=3), st.booleans()
)
def test_any_object_round_trips(prefix, data, is_indented):
    text = json.dumps(data, indent=2 if is_indented else None)
    assert find_trailing_object(f"{prefix}\n{text}") == data


@pytest.mark.parametrize("unit", ["{", "}", '\\"', '"}', '{"a":', "[", "` "])
def test_large_malformed_reply_is_handled(unit):
    repeated_text = unit * 200_000
    assert parse_reply(f"{repeated_text}.\n{PASSING_REPLY}").outcome == "passed"
    assert not find_trailing_object(f'{{"a": {repeated_text}}}')


def test_evidence_is_converted_to_text_without_blank_values():
    evidence = {
        "a": "x",
        "b": ["y", 2, " "],
        "c": "",
        "d": None,
        "e": False,
        "f": {"k": 1},
        "g": {},
    }
    reply = parse_reply(json.dumps({"evidence": evidence}))
    assert reply.evidence == {"a": ("x",), "b": ("y", "2"), "f": ('{"k": 1}',)}


@pytest.mark.parametrize("cost", ["-1", "true", '"1"', "NaN", "1e999", "9" * 400])
def test_invalid_cost_is_none(cost):
    assert parse_reply(f'{{"cost": {cost}}}').cost is None


def test_text_is_masked_and_surrogates_are_replaced():
    reply = parse_reply(
        r'{"summary": "\u0073ecret \ud800", "evidence": {"k": "secret"}}', ["secret"]
    )
    assert (reply.summary, reply.evidence) == ("[redacted] ?", {"k": ("[redacted]",)})
