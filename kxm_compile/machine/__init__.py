"""Pure run semantics, shared by the simulator, the analyses, the Runtime and the hub."""

from kxm_compile.machine.state import State
from kxm_compile.machine.transition import (
    Result,
    StateUpdate,
    advance,
    build_error_result,
    find_result_error,
    list_possible_results,
)

__all__ = [
    "Result",
    "State",
    "StateUpdate",
    "advance",
    "build_error_result",
    "find_result_error",
    "list_possible_results",
]
