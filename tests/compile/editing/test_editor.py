import json
from textwrap import dedent

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from kxm_compile.diagnostics.findings import Edit
from kxm_compile.editing.editor import EditError, apply_edits
from kxm_compile.editing.trivia import find_comments, iter_entries
from tests.compile.parsing.samples import parse_valid


def edit_text(text, *changes, syntax="yaml"):
    """Return `text` after `changes`, which are pairs of a dotted key path and a value."""
    document = parse_valid(text, syntax)
    edits = []
    for dotted_path, value in changes:
        key_path = [int(key) if key.isdigit() else key for key in dotted_path.split(".")]
        edits.append(Edit(document.locate_value(*key_path), value))
    return apply_edits(document, edits).text


YAML_CASES = {
    "replace number": ("a: 3.0   # three\nb: x\n", [("a", 4)], "a: 4   # three\nb: x\n"),
    "preserve quotes": (
        "a: 'x'\nb: \"x\"\nc: x\n",
        [("a", "y"), ("b", "y"), ("c", "y")],
        "a: 'y'\nb: \"y\"\nc: y\n",
    ),
    "quote ambiguous string": ("a: x\n", [("a", "true")], 'a: "true"\n'),
    "replace block scalar": ("a: >-\n  x\n\nb: 1\n", [("a", "y")], "a: y\n\nb: 1\n"),
    "replace after emoji": ("a: {b: 😀é, c: 1}\n", [("a.c", 2)], "a: {b: 😀é, c: 2}\n"),
    "use largest number": ("a: 1\n", [("a", 3), ("a", 5), ("a", 4)], "a: 5\n"),
    "add key above leading comment": (
        "s:\n  - id: a\n    # why\n    on:\n      x: y\n",
        [("s.0.max", 2)],
        "s:\n  - id: a\n    max: 2\n    # why\n    on:\n      x: y\n",
    ),
    "add key after block scalar with hash": (
        "a: |\n  # heading\nb: 1\n",
        [("c", 2)],
        "a: |\n  # heading\nc: 2\nb: 1\n",
    ),
    "add first key of list item": ("s:\n- a: 1\n", [("s.0.b", 2)], "s:\n- b: 2\n  a: 1\n"),
    "add parent with existing indentation": (
        "a: 1\nb:\n    c: 1",
        [("limits.max", 9), ("limits.other", 1)],
        "a: 1\nlimits:\n    other: 1\n    max: 9\nb:\n    c: 1",
    ),
    "add key to flow mapping": (
        "a: {b: 1, c: 2}\n",
        [("a.d.e", 3)],
        "a: {b: 1, d: {e: 3}, c: 2}\n",
    ),
    "add key to empty flow mapping": ("a: {}\n", [("a.b", 3)], "a: {b: 3}\n"),
    "remove line": ("a: 1\nb: 2\nc: 3\n", [("b", None)], "a: 1\nc: 3\n"),
    "remove block but keep comments": (
        "a: 1\nb:  # one\n  # two\n  c: '# no'  # three\n\nd: 1\n",
        [("b", None)],
        "a: 1\n# one\n# two\n# three\n\nd: 1\n",
    ),
    "remove first key of list item": ("s:\n- a: 1\n  b: 2\n", [("s.0.a", None)], "s:\n- b: 2\n"),
    "remove first key of list item with comment": (
        "s:\n- a: 1 # x\n  b: 2\n",
        [("s.0.a", None)],
        "s:\n- # x\n  b: 2\n",
    ),
    "remove items by original index": (
        "a:\n- x\n- y\n- z\n",
        [("a.0", None), ("a.1", None)],
        "a:\n- z\n",
    ),
    "remove list with its only item": ("a:\n  - x\nb: 1\n", [("a.0", None)], "b: 1\n"),
    "remove first, middle and last flow entries": (
        "m: { a: 1, b: 2, c: 3, d: 4, e: 5 }\n",
        [("m.a", None), ("m.c", None), ("m.e", None)],
        "m: { b: 2, d: 4 }\n",
    ),
    "remove last flow entry after comment": (
        "m: {\n  a: 1, # one, two\n  b: 2\n}\n",
        [("m.b", None)],
        "m: {\n  a: 1 # one, two\n}\n",
    ),
    "edit inside removed entry": (
        "a: 1\nb: {c: x, d: y}\n",
        [("b", None), ("b.c", "z"), ("b.d", None)],
        "a: 1\n",
    ),
}
JSON_CASES = {
    "replace null": ('{"a": null}', [("a", 2)], '{"a": 2}'),
    "add key to minified object": ('{"a":1,"b":2}', [("c", 3)], '{"a":1,"c":3,"b":2}'),
    "add key with tab indentation": (
        '{\n\t"a": 1,\n\t"b": []\n}\n',
        [("c", 3)],
        '{\n\t"a": 1,\n\t"c": 3,\n\t"b": []\n}\n',
    ),
    "remove last member": ('{\n  "a": 1,\n  "b": 2\n}', [("b", None)], '{\n  "a": 1\n}'),
    "remove member at end of line": (
        '{"a": 1, "b": 2,\n "c": 3}',
        [("b", None)],
        '{"a": 1,\n "c": 3}',
    ),
    "preserve escapes and number formats": (
        '{"a": " \\u00e9 ", "b": 1.0, "c": 1}',
        [("c", 2)],
        '{"a": " \\u00e9 ", "b": 1.0, "c": 2}',
    ),
}


@pytest.mark.parametrize("line_end", ["\n", "\r\n"], ids=["lf", "crlf"])
@pytest.mark.parametrize(
    ("syntax", "case"),
    [*(("yaml", name) for name in YAML_CASES), *(("json", name) for name in JSON_CASES)],
)
def test_edit_changes_only_affected_tokens(syntax, case, line_end):
    original, changes, expected = (YAML_CASES if syntax == "yaml" else JSON_CASES)[case]
    actual = edit_text(original.replace("\n", line_end), *changes, syntax=syntax)
    assert actual == expected.replace("\n", line_end)


def test_key_is_renamed_in_place():
    document = parse_valid("on:\n  'pased': b  # go on\n  failed: c\n")
    result = apply_edits(document, [Edit(document.locate_key("on", "pased"), "passed")])
    assert result.text == "on:\n  'passed': b  # go on\n  failed: c\n"


@pytest.mark.parametrize(
    ("text", "change"),
    [
        ("a: |+\n  kept\nb: 1\n\nc: 2\n", ("b", None)),  # The blank line would become part of `a`.
        ("a: x\n", ("a.b", 1)),
        ("a: x\n", ("a", None)),
    ],
)
def test_inexact_edit_is_rejected(text, change):
    with pytest.raises(EditError):
        edit_text(text, change)


def test_hash_in_key_or_value_is_not_a_comment():
    text = dedent("""\
        # one
        a: b#c  # two
        "k # k": 'v # v'
        d: | # three
          # text
        e: [x, # four
          "#"]
        f: # five
        """)
    actual = [text[span.start : span.end] for span in find_comments(parse_valid(text))]
    assert actual == ["# one", "# two", "# three", "# four", "# five"]


KEYS = st.sampled_from("abcde")
VALUES = st.recursive(
    st.integers(0, 9) | st.sampled_from(["x", "a # b", "é😀", "one\ntwo", "[", ""]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=10,
)
STYLES = {
    "block": lambda data: yaml.dump(data, allow_unicode=True),
    "mixed": lambda data: yaml.dump(data, default_flow_style=None, indent=4),
    "flow": lambda data: yaml.dump(data, default_flow_style=True, width=20),
    "json": lambda data: json.dumps(data, separators=(",", ":")),
    "json, indented": lambda data: json.dumps(data, indent="\t"),
}


@settings(max_examples=250)
@given(st.dictionaries(KEYS, VALUES, min_size=1), st.sampled_from(list(STYLES)), st.data())
def test_random_edits_preserve_comments(data, style, drawer):
    """`apply_edits` itself raises if the resulting data differs from the expected data."""
    syntax = "json" if "json" in style else "yaml"
    text = STYLES[style](data | {"z": 0})
    if syntax == "yaml" and "one" not in text:
        lines = text.splitlines()
        has_balanced_quotes = [line.count("'") % 2 == line.count('"') % 2 == 0 for line in lines]
        text = (
            "".join(f"{line} # {n}\n" for n, line in enumerate(lines))
            if all(has_balanced_quotes)
            else text
        )
    document = parse_valid(text, syntax)
    edits = []
    key_paths = [key_path for key_path, _ in iter_entries(document) if key_path != ("z",)]
    for key_path in drawer.draw(st.lists(st.sampled_from(key_paths), min_size=1, max_size=4)):
        value = document.get(*key_path)
        if isinstance(value, list) or drawer.draw(st.booleans()):
            edits.append(Edit(document.locate_value(*key_path), None))
        else:
            keys = ("new", "deep") if isinstance(value, dict) else ()
            edits.append(Edit(document.locate_value(*key_path, *keys), 42))

    result = apply_edits(document, edits)

    def list_comments(document):
        return [document.text[span.start : span.end] for span in find_comments(document)]

    assert result.data != document.data
    assert list_comments(result) == list_comments(document)
