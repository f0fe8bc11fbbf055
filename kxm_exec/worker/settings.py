"""A worker's settings, which are validated before it registers."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from kxm_compile.base.errors import KxmError, UsageError
from kxm_compile.model.fallback import FallbackPolicy
from kxm_compile.model.graph import ToolPolicy
from kxm_exec.client import Hub
from kxm_exec.harness import Harness
from kxm_exec.process import find_program, read_hub_secret_names

DEFAULT_TURN_TIMEOUT_MS = 2 * 60 * 60 * 1000
_HUB_TOOL_PREFIX = "kxm_"


@dataclass(frozen=True, slots=True)
class WorkerSettings:
    hub: Hub
    name: str
    project: str
    working_directory: Path
    harness: Harness
    purpose: str | None = None
    models: tuple[str | None, ...] = (None,)
    """The model, then its fallbacks. None selects the program's default."""
    tools: tuple[str, ...] | None = None
    writes: bool = True
    isolates_conversations: bool = True
    """Whether each run has a separate conversation."""
    resumes_conversations: bool = True
    fresh_start: bool = False
    concurrency: int = 1
    turn_timeout_ms: int = DEFAULT_TURN_TIMEOUT_MS
    max_cost: float | None = None
    """In US dollars, for each run that this worker coordinates and for each other message."""
    in_place: bool = False
    base: str | None = None
    """The revision at which a run's worktree starts."""

    @property
    def is_in_place(self) -> bool:
        # Harness programs store conversations per directory, so a shared one needs one directory.
        return self.in_place or not self.isolates_conversations

    @property
    def fallback_policy(self) -> FallbackPolicy:
        """The Runtime's default, plus unclassified errors, over all of `models`."""
        return FallbackPolicy((*FallbackPolicy().error_classes, "unknown"), len(self.models) - 1)

    @property
    def policy(self) -> ToolPolicy | None:
        if self.tools is None:
            return None
        harness_tools = [tool for tool in self.tools if not tool.startswith(_HUB_TOOL_PREFIX)]
        return ToolPolicy(allow=tuple(harness_tools))

    def check_prerequisites(self) -> None:
        """Raise `KxmError` for a setting that would otherwise fail at the first prompt."""
        harness = self.harness
        if not self.hub.token:
            raise UsageError("project_token_missing", "set KXM_AUTH_TOKEN to the project's token")
        if not self.working_directory.is_dir():
            raise UsageError(
                "workdir_missing", f"KXM_WORKDIR is not a directory: {self.working_directory}"
            )
        if self.turn_timeout_ms <= 0:
            raise UsageError("usage_error", "--turn-timeout must be at least 1s")
        if self.max_cost is not None and not 0 < self.max_cost < math.inf:
            message = f"--max-cost must be a positive number of US dollars, not {self.max_cost:g}"
            raise UsageError("usage_error", message)
        if self.concurrency > 1 and not self.isolates_conversations:
            message = "--concurrency needs one conversation per run; remove --session-isolation off"
            raise UsageError("usage_error", message)
        if self.base and self.is_in_place:
            message = "--base needs worktrees; remove --in-place and --session-isolation off"
            raise UsageError("usage_error", message)
        read_hub_secret_names()
        if reasons := harness.find_capability_errors(writes=self.writes, policy=self.policy):
            raise UsageError("harness_unsupported", "\n".join(reasons))
        if not find_program(harness.program, self.working_directory):
            message = f"harness `{harness.name}` needs `{harness.program}`, which cannot be run"
            raise KxmError("program_missing", f"{message}: install it, or use another --harness")
        if harness.supports_mcp and not find_spec("mcp"):
            message = f"harness `{harness.name}` reaches the hub through `kxm mcp`"
            raise UsageError("mcp_unavailable", f"{message}: pip install 'kxm-toolkit[mcp]'")

    def list_warnings(self) -> Iterator[str]:
        """Yield a warning for each valid setting that may not have the intended effect."""
        if any(tool.startswith(_HUB_TOOL_PREFIX) for tool in self.tools or ()):
            yield "--tools does not restrict the hub's tools: the agent has all of them"
        if self.max_cost is not None and not self.harness.reports_cost:
            yield f"--max-cost may not hold: no cost is expected from `{self.harness.name}`"
        offers_shell = "bash" in self.harness.data.get("tools", {}).get("write", ())
        has_shell = self.writes and (self.tools is None or "bash" in self.tools)
        if offers_shell and not (has_shell or self.harness.supports_mcp):
            yield "without `bash` the agent has no hub tools: it can answer but not coordinate"
