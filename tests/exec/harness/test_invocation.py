import json
import os

import pytest

from kxm_compile.model.graph import ToolPolicy
from kxm_exec.harness import Conversation, HarnessCall, build_harnesses, invoke_harness
from kxm_exec.harness.output import MAX_REPLY_BYTES, READERS
from tests.support.fake_agents import COST, VENDORS, FakeAgents


@pytest.fixture
def fake_agents(working_directory, monkeypatch):
    return FakeAgents.install(working_directory / "bin", monkeypatch)


@pytest.fixture
def invoke_agent(working_directory):
    def invoke_agent(harness, call=None, prompt="Go, café.", **options):
        if isinstance(harness, dict):
            definition = build_harnesses({"harnesses": {"custom": harness}})["custom"]
        else:
            definition = build_harnesses()[harness]
        return invoke_harness(
            definition,
            call or HarnessCall(),
            prompt,
            cwd=working_directory,
            environment=os.environ,
            **options,
        )

    return invoke_agent


def parse_events(output_format, *events):
    """Parse `events` (objects or raw lines), in chunks that split lines and characters."""
    lines = [
        event if isinstance(event, str) else json.dumps(event, ensure_ascii=False)
        for event in events
    ]
    data, reader = "\r\n".join(lines).encode(), READERS[output_format]()
    chunk_size = max(7, len(data) // 100)
    for start in range(0, len(data), chunk_size):
        reader.feed_chunk(data[start : start + chunk_size])
    return reader.finish_output()


@pytest.mark.parametrize("name", VENDORS)
@pytest.mark.parametrize(("writes", "effort"), [(False, "off"), (True, "max")])
def test_builtin_harness_returns_reply(fake_agents, invoke_agent, name, writes, effort):
    policy = None if name == "codex" else ToolPolicy(allow=("read", "bash"))
    result = invoke_agent(
        name,
        HarnessCall("m", "v", effort, writes, policy, remaining_budget=3, uses_hub_tools=writes),
    )
    assert (result.failure, result.reply.outcome) == (None, "passed")
    assert result.text.startswith("Done.")
    assert result.cost == (None if name == "codex" else COST)
    assert fake_agents.read_calls()[0]["prompt"] == "Go, café."


@pytest.mark.parametrize("name", VENDORS)
def test_failed_harness_reports_cause_and_no_reply(fake_agents, invoke_agent, name):
    fake_agents.set_script("raise SystemExit('Quota exceeded for key hunter2')")
    result = invoke_agent(name, secrets=["hunter2"])
    status = "failed" if name == "pi" else "exited with code 1"
    cause = f"{status}: Quota exceeded for key [redacted]"
    assert result.failure_class == "quota"
    assert (result.failure, result.reply) == (f"harness `{name}` {cause}", None)
    assert result.cost == (None if name == "codex" else COST)
    assert "hunter2" not in repr(result)


@pytest.mark.parametrize("name", VENDORS)
def test_conversation_can_be_resumed(fake_agents, invoke_agent, name):
    first = invoke_agent(
        name, HarnessCall(conversation=Conversation("conversation-1", is_resumed=False))
    )
    conversation_id = first.conversation_id or "conversation-1"
    second = invoke_agent(
        name, HarnessCall(conversation=Conversation(conversation_id, is_resumed=True))
    )
    assert second.failure is None
    assert conversation_id in fake_agents.read_calls()[1]["argv"]


def test_text_harness_can_report_cost(invoke_agent):
    result = invoke_agent({"argv": ["cat"]}, prompt='{"outcome": "passed", "cost": 1.5}')
    assert (result.reply.outcome, result.cost) == ("passed", 1.5)


def test_program_cost_overrides_reply_cost(fake_agents, invoke_agent):
    fake_agents.set_script("""print('{"outcome": "passed", "cost": 0}')""")
    assert invoke_agent("claude").cost == COST


def test_reply_is_discarded_if_program_fails(invoke_agent):
    result = invoke_agent(
        {"argv": ["sh", "-c", "cat; echo log in >&2; exit 2"]}, prompt='{"outcome": "x"}'
    )
    assert (result.reply, result.failure) == (None, "harness `custom` exited with code 2: log in")


@pytest.mark.parametrize("output", VENDORS)
def test_unrecognized_output_is_quoted_in_failure(invoke_agent, output):
    assert (
        "Please log in"
        in invoke_agent({"argv": ["echo", "Please log in"], "output": output}).failure
    )


def test_missing_program_is_reported(invoke_agent):
    assert (
        invoke_agent("claude").failure
        == "harness `claude` could not start: `claude` is not on PATH"
    )


def test_claude_denials_are_reported(invoke_agent):
    denial = {"tool_name": "Bash", "tool_input": {"command": "npm test"}}
    event = {"type": "result", "is_error": False, "result": "ok", "permission_denials": [denial]}
    result = invoke_agent({"argv": ["cat"], "output": "claude"}, prompt=json.dumps([{}, event]))
    assert (result.failure, result.text, result.denials) == (None, "ok", ("Bash: npm test",))


@pytest.mark.parametrize(
    ("result", "error"),
    [
        ({"subtype": "error_max_budget_usd"}, "error_max_budget_usd"),
        ({"is_error": True, "errors": ["a", "b"]}, "a; b"),
        ({"result": "half", "stop_reason": "max_tokens"}, "its reply was truncated (max_tokens)"),
    ],
)
def test_claude_errors_are_reported(result, error):
    assert parse_events("claude", {"type": "result", **result}).error == error


def test_codex_can_recover_from_error_but_must_complete_turn():
    message_event = {
        "type": "item.completed",
        "item": {"type": "agent_message", "text": "é\u2028😀"},
    }
    output = parse_events(
        "codex", {"type": "error", "message": "lost"}, message_event, {"type": "turn.completed"}
    )
    assert (output.error, output.text) == (None, "é\u2028😀")
    assert parse_events("codex", message_event).error


def test_pi_sums_costs_and_skips_oversized_event():
    def build_message(stop_reason, cost):
        content = [{"type": "thinking", "thinking": "hm"}, {"type": "text", "text": stop_reason}]
        fields = {"content": content, "stopReason": stop_reason, "usage": {"cost": {"total": cost}}}
        return {"type": "message_end", "message": {"role": "assistant", **fields}}

    compaction = {"type": "compaction_end", "result": {"usage": {"cost": {"total": 4}}}}
    oversized_event = {"type": "tool_execution_end", "result": "x" * MAX_REPLY_BYTES}
    output = parse_events(
        "pi",
        build_message("error", 1),
        compaction,
        "a warning",
        oversized_event,
        build_message("stop", 2),
    )
    assert (output.error, output.text, output.cost) == (None, "stop", 7)
    assert parse_events("pi", build_message("stop", 0)).cost is None
    assert (
        parse_events("pi", build_message("length", 1)).error == "its reply was truncated (length)"
    )
