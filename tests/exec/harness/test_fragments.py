"""A secret that a model streams token by token is not stored."""

import json
import os
from contextlib import closing
from pathlib import Path

import pytest

from kxm_exec.harness.output.fragments import FragmentFilter
from tests.support import build_step
from tests.support.projects import TO_TERMINAL, ScriptedProject, build_agent, build_harnesses

TOKENS = ("correct-horse", "-battery")
STREAM = (
    b'{"type":"update","delta":"one"}\n'
    b'{"type":"updated","text":"{\\"type\\":\\"update\\""}\r\n'
    b"\n"
    b'{"ty\n'
    b'{"type":"update","delta":"two'
)
FILTERED_STREAM = STREAM.replace(b',"delta":"one"', b"").replace(b',"delta":"two', b"}\n")


def test_every_chunk_size_gives_the_same_stream():
    for chunk_size in range(1, len(STREAM) + 1):
        fragment_filter = FragmentFilter(["update"])
        chunks = [STREAM[start : start + chunk_size] for start in range(0, len(STREAM), chunk_size)]
        assert b"".join(map(fragment_filter.filter_chunk, chunks)) == FILTERED_STREAM


@pytest.mark.parametrize(
    ("output_format", "event_type"),
    [("pi", "message_update"), ("pi", "tool_execution_update"), ("claude", "stream_event")],
)
def test_no_file_or_message_has_a_fragment(tmp_path, monkeypatch, output_format, event_type):
    monkeypatch.setenv("KXM_SECRET_DEPLOY", "".join(TOKENS))
    events = [{"type": event_type, "delta": token} for token in TOKENS]
    files = {
        ".kxm/agents/writer.yaml": build_agent(secrets=[{"ref": "deploy"}]),
        ".kxm/harnesses.yaml": build_harnesses(output=output_format),
    }
    stream_path = tmp_path / "stream.jsonl"
    lines = [json.dumps(event, separators=(",", ":")) for event in events]
    stream_path.write_text("\n".join(lines))
    with closing(ScriptedProject(tmp_path)) as project:
        run = project.run_workflow(
            build_step("code", TO_TERMINAL, secrets=[{"ref": "deploy"}]),
            agent_script=f"cat '{stream_path}'; exit 1",
            files=files,
        )
    assert run.reason == "harness_failed"
    paths = Path(os.environ["KXM_STATE_HOME"]).rglob("*")
    stored = b"".join(path.read_bytes() for path in paths if path.is_file())
    assert event_type.encode() in stored
    assert not any(token.encode() in stored for token in TOKENS)
