"""A Runtime project whose agent is a vendor's program."""

import os
from dataclasses import dataclass
from pathlib import Path

from kxm_exec.runtime import Runtime
from kxm_exec.runtime.workspace.logs import read_log
from tests.support import build_runtime_definition, build_step, run_kxm, write_files
from tests.support.projects import (
    GATE_TO_TERMINAL,
    PROJECT_ID,
    TO_TERMINAL,
    build_agent,
    build_gate_registry,
    build_model,
    commit_all,
)

MODELS = {
    "claude": ("anthropic", "claude-sonnet-4-6"),
    "codex": ("openai", "gpt-6.3-astra"),
    "pi": ("anthropic", "claude-sonnet-4-6"),
}
"""The provider and the model for each program. Codex's tools depend on its knowing the model."""


@dataclass
class FinishedRun:
    run: object
    output: str
    """What `kxm run` printed."""

    @property
    def calls(self):
        return [call for attempt in self.run.history.attempts for call in attempt.calls]

    def read_log(self, part):
        """Return `part` of the first call's log."""
        state_directory = Path(os.environ["KXM_STATE_HOME"])
        prompt_path = min(state_directory.glob("**/logs/**/prompt.txt"))
        return read_log(prompt_path.parent, part)


class VendorProject:
    def __init__(self, root, vendor):
        self.root, self.vendor = root, vendor

    def write_workflow(self, *, writes=False, check="true", files=None, limits=None, **step_fields):
        """Commit a workflow of one agent step, and a gate that runs the shell command `check`.

        `files` adds to or replaces the project's files.
        """
        access = {"control": "write" if writes else "read"}
        on = TO_TERMINAL | {"passed": "check"}
        workflow = build_runtime_definition(
            build_step("work", on, repositories=access, **step_fields),
            build_step("check", GATE_TO_TERMINAL, "gate", repositories={"control": "read"}),
            coordinator="writer",
            limits={"maxTransitions": 5, **(limits or {})},
        )
        provider, model = MODELS[self.vendor]
        settings = {"schema": "kxm.project.v1", "id": PROJECT_ID, "name": "Test"}
        settings["repositories"] = [{"id": "control", "role": "control"}]
        role = {"schema": "kxm.role.v2", "purpose": "writer", "permission": "edit"}
        role |= {"description": "Works.", "roster": [{"route": "primary"}]}
        repository = {"schema": "kxm.repository.v1", "projectId": PROJECT_ID}
        gate = {"kind": "command", "argv": ["sh", "-c", check], "timeoutMs": 60_000}
        project_files = {
            ".kxm/project.yaml": settings,
            ".kxm/repo/repo.yaml": repository | {"repositoryId": "control"},
            ".kxm/gates.yaml": build_gate_registry(test=gate),
            ".kxm/roles/writer.yaml": role,
            ".kxm/agents/writer.yaml": build_agent(),
            ".kxm/models/primary.yaml": build_model(model, provider, harness=self.vendor),
            ".kxm/workflows/default.yaml": workflow,
            ".kxm/runtime.yaml": {"schema": "kxm.runtime.v1", "retry": {"maxRetries": 0}},
            "notes.txt": "The marker is 4711.\n",
        }
        commit_all(write_files(self.root, project_files | (files or {})))

    def run_workflow(self, *options, cwd=None):
        """Run `kxm run` until it stops, and return a `FinishedRun`."""
        cwd = cwd or self.root
        result = run_kxm("run", "default", *(options or ["Do the work."]), cwd=cwd)
        output = result.stdout + result.stderr
        runtime = Runtime(cwd)
        runs = runtime.list_runs()
        assert runs, output
        return FinishedRun(runtime.open(runs[0].row.id), output)
