"""Binds a decision, signal, recovery or degradation to the attempt that its sender saw."""

from __future__ import annotations

from typing import NamedTuple

from kxm_compile.base.errors import KxmError
from kxm_compile.base.formatting import format_suggestion
from kxm_compile.model.aliases import AliasResolver
from kxm_compile.model.graph import Node
from kxm_compile.model.workflow import Workflow
from kxm_exec.runtime.journal.history import Attempt


class AttemptTarget(NamedTuple):
    """The step and attempt number that a request names. None is unspecified."""

    step: str | None = None
    attempt: int | None = None

    def resolve_alias(self, workflow: Workflow) -> AttemptTarget:
        """Return the target with its step's id. Raises `step_unknown`."""
        if self.step is None:
            return self
        return AttemptTarget(resolve_step(workflow, self.step).id, self.attempt)

    def matches_attempt(self, attempt: Attempt) -> bool:
        """Return whether `attempt` has the step and number that are specified."""
        return self.step in (None, attempt.step) and self.attempt in (None, attempt.number)


def check_target(target: AttemptTarget, current: Attempt, alternatives: list[Attempt]) -> None:
    """Require `target` to match `current`, and none of the earlier attempts in `alternatives`.

    Raises `attempt_mismatch` or `step_required`, each with the current `step` and `attempt`.
    """
    location = f"the run is at `{current.step}` #{current.number}"
    details = {"step": current.step, "attempt": current.number}
    if not target.matches_attempt(current):
        requested = f"`{target.step or current.step}`"
        if target.attempt is not None:
            requested += f" #{target.attempt}"
        message = f"{location}, not at {requested}; nothing was recorded; see `kxm runs status`"
        raise KxmError("attempt_mismatch", message, **details)
    for earlier in reversed(alternatives):
        if target.matches_attempt(earlier):
            message = (
                f"{location}, but this request could refer to `{earlier.step}`"
                f" #{earlier.number}; check `kxm runs status`, then send it with"
                f" --step {current.step} --attempt {current.number}"
            )
            raise KxmError("step_required", message, **details)


def resolve_step(workflow: Workflow, name: str) -> Node:
    """Return the step with the id or alias `name`. Raises `step_unknown`."""
    steps = workflow.document.data["steps"]
    resolver = AliasResolver("step", {step["id"]: step.get("aliases", ()) for step in steps})
    if node := workflow.graph.nodes_by_id.get(resolver.resolve_id(name)):
        return node
    hint = format_suggestion(name, workflow.graph.nodes_by_id)
    raise KxmError("step_unknown", f"`{workflow.graph.id}` has no step `{name}`; {hint}")
