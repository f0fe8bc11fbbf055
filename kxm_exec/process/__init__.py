"""Starts, supervises and terminates child processes, and builds their environments."""

from kxm_exec.base.hub_secrets import read_hub_secret_names
from kxm_exec.process.bindings import remove_caller_bindings
from kxm_exec.process.environment import build_child_environment, mask_secrets
from kxm_exec.process.process_tree import ProcessIdentity, identify_process, terminate_orphan
from kxm_exec.process.supervision import ProcessResult, find_program, run_process

__all__ = [
    "ProcessIdentity",
    "ProcessResult",
    "build_child_environment",
    "find_program",
    "identify_process",
    "mask_secrets",
    "read_hub_secret_names",
    "remove_caller_bindings",
    "run_process",
    "terminate_orphan",
]
