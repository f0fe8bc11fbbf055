"""Paths, workflow builders and process helpers shared by all tests."""

import json
import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from textwrap import dedent

from kxm_compile.diagnostics.document import Document
from kxm_compile.lowering.hub import lower_hub
from kxm_compile.lowering.runtime import lower_runtime
from tests.support.waiting import wait_until as wait_until

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
SHARED = ROOT.parent / "shared"
CORPUS = SHARED / "corpus"
BIN = Path(sys.executable).parent
KXM = str(BIN / "kxm")

COMPLETED = {"target": "$terminal", "terminalStatus": "completed"}
FAILED = {"target": "$terminal", "terminalStatus": "failed"}

_SYSTEM_PATH = os.environ.get("PATH", "")
_SHELL_TOOLS = (
    "bash basename cat chmod cp dirname echo env false git grep head ls mkdir mktemp mv rm"
    " sed sh sleep tail touch tr true uname which yes"
)
_REQUIRED_FIELDS_BY_KIND = {"gate": {"gate": "test"}, "wait": {"signal": "ci"}, "approval": {}}


@cache
def create_private_bin_directory(parent):
    """Return a directory for PATH with Python, kxm and basic shell tools, but no agent CLI."""
    directory = parent / "bin"
    directory.mkdir()
    for tool in _SHELL_TOOLS.split():
        if tool_path := shutil.which(tool, path=_SYSTEM_PATH):
            (directory / tool).symlink_to(tool_path)
    (directory / "kxm").symlink_to(KXM)
    for name in ("python", "python3"):
        # Started through a symlink, Python would not find its virtual environment.
        (directory / name).write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
        (directory / name).chmod(0o755)
    return directory


def run_kxm(*args, cwd=None, env=None, stdin="", timeout=120):
    """Run `kxm` in a subprocess and return the `CompletedProcess`. `env` extends `os.environ`."""
    return subprocess.run(
        [KXM, *map(str, args)],
        cwd=cwd,
        env=os.environ | (env or {}),
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        timeout=timeout,
    )


def write_files(directory, files):
    """Write `files`, a mapping of relative paths to contents, and return `directory`.

    Bytes are written unchanged, text is dedented, and other values become JSON (also valid YAML).
    """
    for name, content in files.items():
        path = Path(directory, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if not isinstance(content, str | bytes):
            content = json.dumps(content, indent=2)
        if isinstance(content, str):
            content = dedent(content).lstrip("\n").encode()
        path.write_bytes(content)
    return Path(directory)


def build_step(step_id, on, kind="agent", **fields):
    required_fields = _REQUIRED_FIELDS_BY_KIND.get(kind, {"agent": "writer"})
    return {"id": step_id, "kind": kind, **required_fields, "on": on, **fields}


def build_stage(stage_id, **fields):
    return {"id": stage_id, "instructions": f"Work on {stage_id}.", **fields}


def build_runtime_definition(*steps, **fields):
    return {"schema": "kxm.workflow.v1", **fields, "steps": list(steps)}


def build_hub_definition(*stages, **fields):
    return {
        "id": "flow",
        "project": "product",
        "target": "coordinator",
        "secretEnv": "START_SECRET",
        "promptTemplate": "Do {{task}}.",
        **fields,
        "stages": list(stages),
    }


def lower_definition(definition):
    """Return the `Workflow` for a hub or Runtime definition, without validating it."""
    if "stages" in definition:
        text = json.dumps([definition], indent=2)
        return lower_hub(Document("hub.json", "json", text, [definition]), 0)
    text = json.dumps(definition, indent=2)
    return lower_runtime("flow", Document("flow.yaml", "yaml", text, definition), None)
