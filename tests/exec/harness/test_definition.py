import itertools
import json
import tomllib
from pathlib import Path

import pytest

import kxm_exec.harness
from kxm_compile import schema_validation
from kxm_compile.model.graph import ToolPolicy
from kxm_compile.parsing.reader import parse_document
from kxm_exec.client.session import get_inherited_agent
from kxm_exec.harness import Conversation, HarnessCall, build_harnesses, format_unknown_harness

BUILT_IN = build_harnesses()


def build_custom_harness(**entry):
    return build_harnesses({"harnesses": {"custom": entry}})["custom"]


def get_option_values(argv, flag):
    return [argv[index + 1] for index, argument in enumerate(argv) if argument == flag]


def validate_harnesses(content):
    document, errors = parse_document(content, "harnesses.yaml", "yaml")
    return errors + schema_validation.check_schema(document, "harnesses")


def test_builtin_file_passes_project_schema():
    assert (
        validate_harnesses(Path(kxm_exec.harness.__file__).with_name("builtin.yaml").read_bytes())
        == []
    )


@pytest.mark.parametrize(
    "entry",
    [
        "{}",
        "{argv: []}",
        "{argv: run.sh}",
        "{argv: [[a]]}",
        "{argv: [a, 1]}",
        "{argv: [a, [[b]]]}",
        "{argv: [a, {model}]}",
        '{argv: ["a\\0"]}',
        "{argv: [a], output: xml}",
        "{argv: [a], writeArgs: []}",
        "{argv: [a], conversation: {start: []}}",
    ],
)
def test_invalid_harness_is_rejected(entry):
    assert validate_harnesses(f"schema: kxm.harnesses.v1\nharnesses:\n  custom: {entry}\n".encode())


def test_project_adds_and_replaces_harnesses():
    harnesses = build_harnesses(
        {"harnesses": {"claude": {"argv": ["my-claude"]}, "custom": {"argv": ["custom"]}}}
    )
    assert sorted(harnesses) == ["claude", "codex", "custom", "pi"]
    assert harnesses["claude"].build_argv(HarnessCall(writes=True)) == ["my-claude"]
    assert build_harnesses()["claude"].program == "claude"


def test_placeholders_are_substituted_once_as_single_arguments():
    harness = build_custom_harness(
        argv=["x", "--model={model}", "{effort}", '{"json": {other}}', "{prompt}"]
    )
    argv = harness.build_argv(
        HarnessCall(model="a b; {effort} \\1", effort="low"), "$(say) {model}"
    )
    assert argv == ["x", "--model=a b; {effort} \\1", "low", '{"json": {other}}', "$(say) {model}"]


def test_group_is_omitted_when_value_is_missing():
    harness = build_custom_harness(argv=["x", ["-m", "{model}"], ["-b", "{budget}"]])
    assert (
        harness.build_argv(HarnessCall())
        == harness.build_argv(HarnessCall(model="default"))
        == ["x"]
    )
    call = HarnessCall(model="m", remaining_budget=1.5)
    assert harness.build_argv(call) == ["x", "-m", "m", "-b", "1.5000"]
    assert harness.build_argv(HarnessCall(remaining_budget=0)) == ["x", "-b", "0.0001"]


def test_read_and_write_modes():
    modeless = build_custom_harness(argv=["x"])
    assert modeless.find_capability_errors(writes=True) == []
    assert modeless.find_capability_errors(writes=False) == []
    read_only, write_only = (
        build_custom_harness(argv=["x"], readArgv=["-r"]),
        build_custom_harness(argv=["x"], writeArgv=["-w"]),
    )
    assert "no writing mode" in read_only.find_capability_errors(writes=True)[0]
    assert "no read-only mode" in write_only.find_capability_errors(writes=False)[0]
    read_write = build_custom_harness(argv=["x"], readArgv=["-r"], writeArgv=["-w"])
    assert read_write.build_argv(HarnessCall()) == ["x", "-r"]
    assert read_write.build_argv(HarnessCall(writes=True)) == ["x", "-w"]


def test_allow_and_deny_require_tool_lists():
    def list_capable_harnesses(policy):
        return [
            name
            for name, harness in BUILT_IN.items()
            if not harness.find_capability_errors(writes=True, policy=policy)
        ]

    assert list_capable_harnesses(ToolPolicy(preset="read-only")) == ["claude", "codex", "pi"]
    assert list_capable_harnesses(ToolPolicy(deny=("bash", "web-fetch"))) == ["claude", "pi"]
    assert list_capable_harnesses(ToolPolicy(allow=())) == ["claude", "pi"]


def test_misspelled_denied_tool_is_rejected():
    [reason] = BUILT_IN["claude"].find_capability_errors(
        writes=True, policy=ToolPolicy(deny=("bsh",))
    )
    assert reason == "harness `claude` has no tool `bsh`: did you mean `bash`?"


@pytest.mark.parametrize(
    ("name", "writes", "policy", "tools", "allowed_tools"),
    [
        ("claude", False, None, "Read,Grep,Glob", []),
        ("claude", True, None, "Read,Grep,Glob,Edit,Write,Bash", []),
        ("claude", True, ToolPolicy(deny=("bash",)), "Read,Grep,Glob,Edit,Write", []),
        (
            "claude",
            True,
            ToolPolicy(allow=("bash", "web-fetch")),
            "Bash,WebFetch",
            ["Bash,WebFetch"],
        ),
        ("claude", False, ToolPolicy(allow=("read", "bash")), "Read", ["Read"]),
        ("claude", False, ToolPolicy(allow=()), "", [""]),
        ("pi", False, None, "read,grep,find,ls", []),
        ("pi", True, ToolPolicy(deny=("glob", "bash")), "read,grep,ls,edit,write", []),
    ],
)
def test_tool_lists_never_exceed_mode(name, writes, policy, tools, allowed_tools):
    argv = BUILT_IN[name].build_argv(HarnessCall(writes=writes, policy=policy))
    assert (get_option_values(argv, "--tools"), get_option_values(argv, "--allowedTools")) == (
        [tools],
        allowed_tools,
    )


def test_builtin_harnesses_do_not_skip_permission_checks():
    conversations = [None, Conversation("c", False), Conversation("c", True)]
    for harness, writes, conversation in itertools.product(
        BUILT_IN.values(), [True, False], conversations
    ):
        command_line = " ".join(
            harness.build_argv(
                HarnessCall(writes=writes, uses_hub_tools=True, conversation=conversation)
            )
        ).lower()
        assert not any(
            argument in command_line
            for argument in ("danger", "bypass", "yolo", "skip-permissions")
        )


def test_hub_tool_settings_are_well_formed():
    [config] = get_option_values(
        BUILT_IN["claude"].build_argv(HarnessCall(uses_hub_tools=True)), "--mcp-config"
    )
    assert json.loads(config)["mcpServers"]["kxm"] == {"command": "kxm", "args": ["mcp"]}
    settings = tomllib.loads(
        "\n".join(
            get_option_values(BUILT_IN["codex"].build_argv(HarnessCall(uses_hub_tools=True)), "-c")
        )
    )
    # Codex passes only the listed variables to tools, and the hop limit needs the message id.
    inherited_agent = get_inherited_agent(
        dict.fromkeys(settings["mcp_servers"]["kxm"]["env_vars"], "http://hub")
    )
    assert inherited_agent.parent_message_id


def test_pi_model_gets_vendor_prefix_unless_qualified():
    for model, expected in [("m", "v/m"), ("router/m", "router/m")]:
        argv = BUILT_IN["pi"].build_argv(HarnessCall(model=model, vendor="v"))
        assert get_option_values(argv, "--model") == [expected]


def test_reports_cost_defaults_by_output_format():
    assert [name for name, harness in BUILT_IN.items() if harness.reports_cost] == ["claude", "pi"]
    assert (
        build_custom_harness(argv=["x"]).reports_cost,
        build_custom_harness(reportsCost=True).reports_cost,
    ) == (False, True)


def test_unknown_harness_error_has_hint():
    assert ".kxm/harnesses.yaml" in format_unknown_harness("grok", BUILT_IN)
    assert "did you mean `claude`" in format_unknown_harness("cluade", BUILT_IN)
