import json

import pytest

from kxm_compile.schema_validation.hub import check_hub_schema, get_secret_length_limits
from tests.compile.parsing.samples import get_highlighted_text, parse_valid
from tests.support import build_hub_definition, build_stage

POLICY = {"kind": "peer-reply", "minProducers": 1, "eligibleAgents": ["a"]}


def check_definitions(*definitions):
    document, findings = check_hub_schema(parse_valid(json.dumps(definitions, indent=1), "json"))
    return document.data, findings


def build_definition(**fields):
    return build_hub_definition(build_stage("plan"), **fields)


def build_with_stage(**fields):
    return build_hub_definition(build_stage("plan", **fields))


def omit_key(definition, key):
    return {name: value for name, value in definition.items() if name != key}


def build_with_secret(secret, key="secret"):
    return omit_key(build_definition(**{key: secret}), "secretEnv")


def test_strings_are_trimmed_like_javascript_except_transitions():
    on = {" custom ": " plan ", "failed": {"target": " plan"}}
    definition = build_hub_definition(
        build_stage("\ufeff plan\n", label="\x85x", requiredEvidence=[" A  b "], on=on),
        id=f" {'x' * 64} ",
        filter={"path": " a ", "equals": " b "},
    )
    [normalized], findings = check_definitions(definition)
    [plan] = normalized["stages"]
    assert findings == []
    assert (normalized["id"], normalized["filter"]) == ("x" * 64, {"path": "a", "equals": "b"})
    assert (plan["id"], plan["label"], plan["requiredEvidence"]) == ("plan", "\x85x", ["A  b"])
    assert plan["on"] == on


@pytest.mark.parametrize("falsy", [None, False, 0, ""])
def test_unset_fields_are_removed(falsy):
    unset = dict.fromkeys(("label", "maxAttempts", "requiredEvidence"))
    definition = build_hub_definition(
        build_stage("plan", area=falsy, **unset), source=None, delivery=None, event=falsy
    )
    assert check_definitions(definition) == ([build_definition()], [])


@pytest.mark.parametrize(
    "definition",
    [
        build_definition(id="😀" * 32),
        build_with_stage(maxAttempts=3.0),
        build_with_secret("😀" * 8),
        build_with_secret(f" {'s' * 512} "),
        build_definition(signalSecret="s" * 16),
    ],
)
def test_valid_definitions_are_accepted(definition):
    assert check_definitions(definition)[1] == []


@pytest.mark.parametrize(
    ("definition", "expected_text"),
    [
        (build_definition(id=7), "`id` must be a string"),
        (build_definition(id=" \ufeff"), "`id` cannot be empty"),
        (build_definition(event=" "), "`event` cannot be empty"),
        (build_definition(id="x" * 65), "`id` exceeds 64 characters"),
        (build_definition(id="😀" * 33), "`id` exceeds 64 characters"),
        (build_definition(source=" jira"), "did you mean `jira`?"),
        (build_definition(source=""), "`source` must be"),
        (build_definition(ttlMs=None), "`ttlMs` must be an integer"),
        (build_definition(filter=None), "`filter` must be an object"),
        (build_definition(filter={"path": "a"}), "is missing `equals`"),
        (build_definition(secret="s" * 16), "cannot be used together with `secretEnv`"),
        (build_definition(secret=None), "`secret` must be a string"),
        (
            build_definition(signalSecret="s" * 16, signalSecretEnv="A"),
            "together with `signalSecretEnv`",
        ),
        (omit_key(build_definition(), "secretEnv"), "is missing `secretEnv`"),
        (build_with_secret("s" * 15 + " "), "at least 16 characters"),
        (build_with_secret("s" * 16, "secrt"), "did you mean `secret`?"),
        (build_hub_definition(), "`stages` cannot be empty"),
        (build_with_stage(maxAttempts=True), "must be an integer"),
        (build_with_stage(maxAttempts="3"), "remove the quotes"),
        (build_with_stage(maxAttempts=0), "between 1 and 20"),
        (build_with_stage(label=""), "`label` cannot be empty"),
        (build_with_stage(on=None), "`on` must be an object"),
        (build_with_stage(on={" ": "plan"}), "cannot be empty"),
        (build_with_stage(on={"failed": {}}), "is missing `target`"),
        (build_with_stage(evidencePolicies={"a": POLICY | {"note": 1}}), "unknown key `note`"),
        (build_hub_definition({"id": "a", "instruction": "Do."}), "did you mean `instructions`?"),
        ("flow", "definition 2 must be an object"),
    ],
)
def test_each_violation_produces_one_error_in_its_definition(definition, expected_text):
    data, [finding] = check_definitions(build_definition(), definition, build_definition())
    assert (finding.severity, finding.location.key_path[0], len(data)) == ("error", 1, 3)
    assert expected_text in f"{finding.message} {finding.help}"


@pytest.mark.parametrize(
    "key", ["requiredEvidance", "required_evidence", "MaxAttempts", "lable", "aera", "On", "label "]
)
def test_typo_of_absent_field_is_an_error(key):
    _, [finding] = check_definitions(build_with_stage(**{key: 1}))
    assert (finding.severity, finding.step, get_highlighted_text(finding.location)) == (
        "error",
        "plan",
        f'"{key}"',
    )


@pytest.mark.parametrize(
    "definition",
    [
        *(
            build_definition(**{key: 1})
            for key in ("description", "$comment", "_filter", "sourceUrl", "ids")
        ),
        *(build_with_stage(**{key: 1}) for key in ("name", "ok", "notes", "instruction")),
        build_with_stage(on={"passed": {"target": "$terminal", "terminalStatus": "completed"}}),
    ],
)
def test_other_unknown_fields_are_warnings(definition):
    _, [finding] = check_definitions(definition)
    assert (finding.severity, finding.code) == ("warning", "unknown_field")


def test_typo_is_reported_after_the_warning_limit():
    _, findings = check_definitions(
        *[build_definition(description="A flow.")] * 300, build_definition(filtre={})
    )
    assert [finding.location.key_path for finding in findings if finding.severity == "error"] == [
        (300, "filtre")
    ]
    assert len(findings) == 101


def test_error_limit_invalidates_the_whole_file():
    _, findings = check_definitions(*[{}] * 10_000)
    assert (len(findings), findings[-1].code, findings[-1].location.key_path) == (
        101,
        "too_many_findings",
        (),
    )


def test_single_definition_must_be_in_an_array():
    _, [finding] = check_hub_schema(parse_valid(json.dumps(build_definition()), "json"))
    assert "must be a JSON array" in finding.message
    assert finding.help == "enclose the definition in `[` and `]`"


@pytest.mark.parametrize("secret", ["hunter2", "hunter2" * 99, ["hunter2"], {"hunter2": 1}])
def test_no_message_quotes_a_secret(secret):
    _, findings = check_definitions(
        build_with_secret(secret), build_definition(secret=secret), build_definition(source=secret)
    )
    assert len(findings) == 3
    assert not any("hunter2" in finding.message + finding.help for finding in findings)


def test_secret_lengths_come_from_the_schema():
    assert get_secret_length_limits() == (16, 512)
