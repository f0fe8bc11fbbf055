"""Saves a call's output for the quick tests, without machine paths or the programs' prompts."""

import json
import os
import re

from tests.support import ROOT
from tests.support.fake_agents import RECORDINGS_DIRECTORY

IS_RECORDING = os.environ.get("TEST_VENDORS") == "record"
_CLAUDE_INIT_KEYS = ("type", "subtype", "cwd", "session_id", "tools", "model", "permissionMode")


def save_recording(vendor, name, finished_run, scratch_directory):
    """With `--record`, save the standard output and error of the first call of `finished_run`."""
    if not IS_RECORDING:
        return
    events = map(json.loads, finished_run.read_log("output").splitlines())
    lines = [json.dumps(_remove_prompts(event), separators=(",", ":")) for event in events]
    texts = {"jsonl": "\n".join([*lines, ""]), "stderr": finished_run.read_log("errors")}
    (RECORDINGS_DIRECTORY / vendor).mkdir(parents=True, exist_ok=True)
    for extension, text in texts.items():
        path = RECORDINGS_DIRECTORY / vendor / f"{name}.{extension}"
        path.unlink(missing_ok=True)
        if text:
            path.write_text(_replace_paths(text, scratch_directory), encoding="utf-8")


def _replace_paths(text, scratch_directory):
    scratch = re.escape(str(scratch_directory))
    # A run's working directory is the checkout, or a workspace in the state directory.
    text = re.sub(rf'{scratch}/(project|state/[^"\s]*?/run_\w+)', "/project", text)
    text = re.sub(r"127\.0\.0\.1:\d+", "127.0.0.1:8000", text)
    return re.sub(f"{scratch}|{re.escape(str(ROOT))}", "/scratch", text)


def _remove_prompts(value):
    if isinstance(value, list):
        return [_remove_prompts(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get("subtype") == "init":
        return {key: value[key] for key in _CLAUDE_INIT_KEYS}
    if value.get("role") in ("system", "user") and "tool_use_id" not in str(value):
        return {"role": value["role"], "content": []}
    return {key: _remove_prompts(item) for key, item in value.items()}
