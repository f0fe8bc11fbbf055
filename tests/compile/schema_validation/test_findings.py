import subprocess
import sys

import pytest

from kxm_compile import schema_validation, validate
from tests.compile.parsing.samples import WORKFLOW, get_highlighted_text, parse_valid
from tests.support import build_runtime_definition, build_step, write_files


def check_modified_workflow(old, new):
    assert old in WORKFLOW
    return schema_validation.check_schema(parse_valid(WORKFLOW.replace(old, new, 1)), "workflow")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("maxAttempts: 3", "maxAttempts: 3.0"),
        ("id: plan", "id: no"),
        ('"Café 😀 menu"', "2026-01-02"),
        ("    kind: gate", f"    description: {'😀' * 2000}\n    kind: gate"),
    ],
    ids=lambda text: text[:20],
)
def test_valid_values_are_accepted(old, new):
    assert check_modified_workflow(old, new) == []


# fmt: off
ERROR_CASES = [
    ("maxAttempts: 3", "maxAttempts: 3.5", "type", "3.5", "must be an integer"),
    ("maxAttempts: 3", "maxAttempts: true", "type", "true", "must be an integer"),
    ("maxAttempts: 3", "maxAttempts: '3'", "type", "'3'", "remove the quotes"),
    ("maxAttempts: 3", "maxAttempts:", "type", "maxAttempts", "has no value"),
    ("maxAttempts: 3", "maxAttempts: 21", "maximum", "21", "between 1 and 20"),
    ("maxAttempts: 3", "maxAttempts: 1e300", "maximum", "1e300", "between 1 and 20"),
    ("maxAttempts: 3", "maxAttempts: 0.5", "type", "0.5", "must be an integer"),
    ("maxAttempts", "max_attempts", "additionalProperties", "max_attempts", "`maxAttempts`?"),
    ("kind: agent", "knid: agent", "additionalProperties", "knid", "did you mean `kind`?"),
    ("agent: planner", "agnet: planner", "additionalProperties", "agnet", "did you mean `agent`?"),
    ("kind: agent", "type: agent", "additionalProperties", "type", "did you mean `kind`?"),
    ("maxAttempts", "retries", "additionalProperties", "retries", "did you mean `maxAttempts`?"),
    ("profile:", "profle:", "additionalProperties", "profle", "did you mean `profile`?"),
    ("profile: ", "profile:", "additionalProperties", "profile:primary", "space after"),
    ("kind: agent", "kind: agnet", "enum", "agnet", "did you mean `agent`?"),
    ("    agent: planner\n", "", "required", "id: plan", "step `plan` is missing `agent`"),
    ("passed: review", "passed: {target: $terminal}", "required", "{target: $terminal}",
     "is missing `terminalStatus`"),
    ("passed: review", "passed: $terminal", "not", "$terminal", "terminalStatus: completed"),
    ("passed: review", "passed: {target: $termnal, terminalStatus: failed}", "pattern", "$termnal",
     "did you mean `$terminal`?"),
    ("passed: review", "passed: {target: ci, terminalStatus: failed}", "not", "terminalStatus",
     "only for `target: $terminal`"),
    ("passed: review", "passed: [review]", "type", "[review]", "a string or a mapping, not a list"),
    ("passed: review", "Passed: review", "pattern", "Passed", "in lowercase"),
    ("agent: planner", 'agent: "planner\\n"', "pattern", '"planner\\n"', "lowercase letters"),
    ("{profile: primary}", "{profile: a, tag: b}", "enum", "tag", "select by `profile`"),
    ("{profile: primary}", "{provider: a}", "required", "{provider: a}", "is missing `model`"),
    ("[grep]", "[grep, 'grep']", "uniqueItems", "'grep'", "the same item twice"),
    ("[grep]", "grep", "type", "grep", "must be a list"),
    ("{profile: primary}", "sonnet", "type", "sonnet", "it can contain `profile`, `tag`"),
    ("[grep]", "{a: b}", "type", "{a: b}", "start each item with `- `"),
    ("maxAttempts: 3", "timeoutMs: 30m", "type", "30m", "in milliseconds"),
    ("control: read", "[api]", "type", "[api]", '`{"control": "read"}`'),
    ("maxAttempts: 3", "join: quorum", "type", "quorum", "must contain `strategy`"),
    ("passed: review", "passed: {to: review}", "additionalProperties", "to", "`target`?"),
    ("passed: review", "passed: {target: $terminal, status: failed}", "additionalProperties",
     "status", "did you mean `terminalStatus`?"),
    ("agent: planner", "agent: planner\n    expect: fail", "not", "expect", "kind `gate`"),
    ("agent: planner", f"agent: planner\n    description: {'😀' * 2001}", "maxLength", "😀" * 2001,
     "exceeds 2000 characters"),
]
# fmt: on


@pytest.mark.parametrize(
    ("old", "new", "keyword", "highlighted_text", "expected_text"),
    ERROR_CASES,
    ids=lambda text: text[:20],
)
def test_each_violation_produces_one_finding(old, new, keyword, highlighted_text, expected_text):
    [finding] = check_modified_workflow(old, new)
    assert (finding.code, get_highlighted_text(finding.location), finding.step) == (
        f"schema_{keyword}",
        highlighted_text,
        "plan",
    )
    assert expected_text in f"{finding.message} {finding.help}"


def test_one_pass_reports_every_violation():
    text = WORKFLOW.replace("EUR", "eur").replace("maxAttempts: 3", "maxAttempts: 0")
    findings = schema_validation.check_schema(parse_valid(text), "workflow")
    assert [(finding.code, finding.step) for finding in findings] == [
        ("schema_pattern", None),
        ("schema_minimum", "plan"),
        ("schema_minimum", "review"),
    ]


@pytest.mark.parametrize("first_line", ["schema: kxm.workflow.v2", "schema: [1]", "other: 1"])
def test_schema_id_mismatch_suppresses_other_findings(first_line):
    [finding] = schema_validation.check_schema(
        parse_valid(f"{first_line}\nsteps: 3\nextra: 1"), "workflow"
    )
    assert finding.code == "schema_identity_mismatch"
    assert "kxm.workflow.v1" in finding.message + finding.help


def test_retired_routing_fields_produce_one_finding():
    text = "schema: kxm.agent.v1\npurpose: Writes.\nharness: pi\nmodel: {profile: a}\n"
    [finding] = schema_validation.check_schema(parse_valid(text), "agent")
    assert (finding.code, get_highlighted_text(finding.location)) == (
        "retired_agent_routing_fields",
        "harness",
    )
    assert [get_highlighted_text(location) for location in finding.related] == ["model"]


@pytest.mark.parametrize(
    ("path", "is_portable"),
    [
        *((path, True) for path in (".", "a", ".hidden/é b.txt", "console", "com10", "a/b.c")),
        *((path, False) for path in ("", "/a", "a/", "a//b", "./a", "a/..", "a\\b", "c:a", "a ")),
        *((path, False) for path in ("a.", "a?", "a\tb", "con", "a/NUL.txt", "Lpt1/a")),
    ],
)
def test_only_portable_paths_are_accepted(path, is_portable):
    document = parse_valid("{schema: kxm.project.v1, id: prj_example, name: A}")
    document.data["repositories"] = [{"id": "a", "role": "member", "pathHint": path}]
    assert len(schema_validation.check_schema(document, "project")) == (0 if is_portable else 1)


@pytest.mark.parametrize("field", ["timeoutMs", "unknown"])
def test_findings_are_truncated_at_the_error_limit(tmp_path, field):
    steps = [build_step(f"s{n}", {"passed": {}}, **{field: "?"}) for n in range(128)]
    write_files(tmp_path, {"flow.yaml": build_runtime_definition(*steps)})
    codes = [diagnostic.code for diagnostic in validate(tmp_path / "flow.yaml").diagnostics]
    assert (len(codes), codes.count("too_many_findings")) == (101, 1)


def test_valid_file_imports_neither_jsonschema_nor_lark():
    script = f"""
import sys
from kxm_compile.parsing.reader import parse_document
from kxm_compile.schema_validation import check_schema
document, _ = parse_document({WORKFLOW.encode()!r}, "flow.yaml", "yaml")
assert check_schema(document, "workflow") == []
assert not {{"jsonschema", "lark"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
