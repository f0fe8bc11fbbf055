"""The context in which an executor runs a gate or an agent call."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from kxm_compile.model.graph import Graph, Node
from kxm_compile.model.project import Project
from kxm_exec.runtime.policy.parameters import build_parameter_variables


class StepContext(NamedTuple):
    """One attempt of an agent or gate step."""

    run_id: str
    graph: Graph
    project: Project
    node: Node
    attempt_number: int
    parameters: dict[str, str]
    workspace_variables: dict[str, str]
    working_directory: Path
    log_directory: Path

    def build_step_variables(self) -> dict[str, str]:
        """Return the environment variables that identify this attempt to a child process."""
        return {
            **self.workspace_variables,
            **build_parameter_variables(self.parameters),
            "KXM_RUN_ID": self.run_id,
            "KXM_STEP": self.node.id,
            "KXM_ATTEMPT": str(self.attempt_number),
        }
