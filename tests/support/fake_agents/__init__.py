"""Fake `claude`, `codex` and `pi` programs that replay the real programs' recorded output.

A fake agent executes a Python script, in which `prompt`, `options` and `directory` are defined.
The script's stdout is the agent's reply. If the script exits with a message, the fake agent
reports it in its vendor's error format. `make test-vendors ARGS=--record` renews the recordings.
"""

import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

VENDORS = ("claude", "codex", "pi")
RECORDINGS_DIRECTORY = Path(__file__).with_name("recordings")
COST = 0.25
"""The cost in USD that `claude` and `pi` report for each call."""
PASSING_SCRIPT = """print('Done.\\n{"outcome": "passed", "summary": "it is done"}')"""


@dataclass
class FakeAgents:
    directory: Path

    @classmethod
    def install(cls, directory, monkeypatch, script=PASSING_SCRIPT):
        """Create the three programs in `directory` and prepend it to PATH."""
        directory.mkdir(parents=True)
        program = Path(__file__).with_name("vendor.py")
        for name in VENDORS:
            command = f'exec "{sys.executable}" -S "{program}" "{directory}" {name} "$@"'
            (directory / name).write_text(f"#!/bin/sh\n{command}\n", encoding="utf-8")
            (directory / name).chmod(0o755)
        monkeypatch.setenv("PATH", f"{directory}{os.pathsep}{os.environ['PATH']}")
        agents = cls(directory)
        agents.set_script(script)
        return agents

    def set_script(self, script):
        (self.directory / "script.py").write_text(script, encoding="utf-8")

    def read_calls(self):
        """Return each call's `pid`, `argv`, `options`, `prompt`, `cwd` and `environment`."""
        log_path = self.directory / "calls.jsonl"
        if not log_path.exists():
            return []
        complete_lines = log_path.read_text(encoding="utf-8").split("\n")[:-1]
        return [json.loads(line) for line in complete_lines]
