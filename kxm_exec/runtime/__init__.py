"""Runs `kxm.workflow.v1` workflows durably.

`policy.get_next_command` decides what to do from a run's journal, `executors` perform agent calls
and gates, and `engine` loops between the two. Resuming a run replays its journal.
"""

from kxm_exec.runtime.api.runtime import Runtime
from kxm_exec.runtime.engine.run import Run

__all__ = ["Run", "Runtime"]
