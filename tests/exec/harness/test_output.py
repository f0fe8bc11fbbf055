"""The readers, on the streams that `make test-vendors` recorded from the real programs."""

import json
import os
import random
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kxm_exec.harness import FAILURE_CLASSES, HarnessCall, build_harnesses, invoke_harness
from kxm_exec.harness.failures import classify_error
from kxm_exec.harness.output import MAX_REPLY_BYTES, READERS
from kxm_exec.harness.output.events import MAX_ACTION_LENGTH
from tests.support.fake_agents import RECORDINGS_DIRECTORY, VENDORS

RECORDING_PATHS = sorted(RECORDINGS_DIRECTORY.glob("*/*.jsonl"))


def replay_recording(vendor, name, chunk_size=65536):
    """Return the reader, its output and its action lines."""
    actions = []
    reader = READERS[vendor](actions.append, cwd=Path("/project"))
    for extension, feed in (("stderr", reader.feed_error_chunk), ("jsonl", reader.feed_chunk)):
        path = RECORDINGS_DIRECTORY / vendor / f"{name}.{extension}"
        data = path.read_bytes() if path.exists() else b""
        for start in range(0, len(data), chunk_size):
            feed(data[start : start + chunk_size])
    return reader, reader.finish_output(), actions


@pytest.mark.parametrize("vendor", VENDORS)
def test_actions_and_tokens_are_reported(vendor):
    reader, output, actions = replay_recording(vendor, "write")
    assert actions == ["write new.txt", "run cat new.txt > copy.txt", "reply passed"]
    assert (output.error, output.input_tokens, output.output_tokens) == (None, 3000, 300)
    assert output.cost == (None if vendor == "codex" else pytest.approx(0.0135))
    assert reader.has_final_result


@pytest.mark.parametrize("vendor", VENDORS)
@pytest.mark.parametrize("failure_class", FAILURE_CLASSES)
def test_recorded_error_is_classified(vendor, failure_class):
    _, output, _ = replay_recording(vendor, failure_class)
    assert output.error
    assert (output.error_class, output.is_retrying) == (failure_class, False)


@pytest.mark.parametrize("vendor", VENDORS)
def test_unfinished_retry_has_the_class_of_its_error(vendor):
    reader, output, actions = replay_recording(vendor, "retrying")
    assert (output.is_retrying, output.error_class) == (True, "provider_unavailable")
    assert actions[-1].startswith("retry 1/1 after ")
    assert not reader.has_final_result


@pytest.mark.parametrize("vendor", VENDORS)
def test_recovered_error_is_not_a_failure(vendor):
    _, output, _ = replay_recording(vendor, "recovery")
    assert (output.error, output.is_retrying) == (None, False)


@pytest.mark.parametrize("vendor", VENDORS)
def test_refused_write_is_visible(vendor):
    _, output, actions = replay_recording(vendor, "read_only")
    assert any(action.startswith(("error: ", "denied apply_patch: ")) for action in actions)
    assert len(output.denials) == (1 if vendor == "codex" else 0)


def test_claude_tokens_include_the_request_that_exceeded_the_budget():
    _, output, _ = replay_recording("claude", "budget")
    assert (output.input_tokens, output.cost) == (2000, pytest.approx(0.009))


@pytest.mark.parametrize("path", RECORDING_PATHS, ids=lambda path: path.parent.name + path.stem)
def test_chunk_boundaries_do_not_matter(path):
    vendor, name = path.parent.name, path.stem
    assert replay_recording(vendor, name, chunk_size=3)[1:] == replay_recording(vendor, name)[1:]


@settings(max_examples=60)
@given(st.sampled_from(RECORDING_PATHS), st.integers())
def test_fields_of_unexpected_types_are_tolerated(path, seed):
    rng = random.Random(seed)

    def corrupt_fields(fields):
        values = [None, -1, 1e999, "", "\ud800", [], [[]], {}, True]
        return fields | {key: rng.choice(values) for key in fields if rng.random() < 0.1}

    actions = []
    reader = READERS[path.parent.name](actions.append)
    for line in path.read_bytes().splitlines():
        reader.feed_chunk(json.dumps(json.loads(line, object_hook=corrupt_fields)).encode() + b"\n")
    assert reader.finish_output().error_class in FAILURE_CLASSES
    assert all(action.isprintable() for action in actions)


def test_action_is_one_short_line_without_part_of_a_secret():
    secret, actions = "hunter2-hunter2", []
    command = "a\n\x1b[2J" + "x" * (MAX_ACTION_LENGTH - 20) + secret + "y" * 100
    event = {"type": "tool_execution_start", "toolName": "bash", "args": {"command": command}}
    READERS["pi"](actions.append, [secret]).feed_chunk(json.dumps(event).encode() + b"\n")
    [action] = actions
    assert (len(action), action.isprintable()) == (MAX_ACTION_LENGTH, True)
    assert "hunt" not in action


@pytest.mark.parametrize("output_format", READERS)
def test_memory_is_bounded_without_newlines(output_format):
    reader, chunk = READERS[output_format](), b"{" * 65536
    tracemalloc.start()
    try:
        for _ in range(6 * MAX_REPLY_BYTES // len(chunk)):
            reader.feed_chunk(chunk)
            reader.feed_error_chunk(chunk)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 4 * MAX_REPLY_BYTES


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("API Error: Repeated 529 Overloaded errors", "provider_unavailable"),
        ("Selected model is at capacity. Please try a different model.", "provider_unavailable"),
        ('429 {"error": {"code": "insufficient_quota"}}', "quota"),
        ("Not logged in · Please run /login", "authentication"),
        ("Connection error.", "transport"),
        ("400 the field `connection` is invalid", "unknown"),
        ("Reached maximum budget ($500)", "unknown"),
    ],
)
def test_error_message_is_classified(message, expected):
    assert classify_error(message) == expected


@pytest.mark.parametrize("exit_code", [0, 1])
@pytest.mark.parametrize(
    ("reported_class", "expected"),
    [("rate_limit", "rate_limit"), ("busy", "unknown"), ([], "unknown")],
)
def test_text_harness_reports_error_in_last_line(tmp_path, exit_code, reported_class, expected):
    line = json.dumps({"error": {"class": reported_class, "message": "Slow down."}})
    entry = {"argv": ["sh", "-c", f"cat; echo a warning >&2; exit {exit_code}"]}
    harness = build_harnesses({"harnesses": {"script": entry}})["script"]
    result = invoke_harness(
        harness, HarnessCall(), f"Working.\n{line}\n", cwd=tmp_path, environment=os.environ
    )
    assert (result.failure_class, result.reply) == (expected, None)
    assert result.failure.endswith(": Slow down.")


def test_reply_with_an_outcome_is_not_an_error():
    reader = READERS["text"]()
    reader.feed_chunk(b'{"outcome": "failed", "error": {"class": "quota"}}')
    assert reader.finish_output().error is None
