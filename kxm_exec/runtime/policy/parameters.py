"""A run's parameters, which prompts quote and child processes read as `KXM_PARAM_<KEY>`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping

from kxm_compile.base.errors import UsageError

MAX_PARAMETER_BYTES = 64 * 1024
"""For all variables together, which must fit in a process's environment."""
_KEY = re.compile(r"[A-Za-z_][A-Za-z0-9_-]*")
_INVALID_CHARACTER = re.compile("[\0\ud800-\udfff]")


def build_parameter_variables(parameters: Mapping[str, str]) -> dict[str, str]:
    """Return the environment variable of each parameter."""
    return {_get_variable_name(key): value for key, value in parameters.items()}


def parse_parameters(arguments: Iterable[str]) -> dict[str, str]:
    """Return the values of `KEY=VALUE` arguments by key. Raises `parameter_invalid`."""
    parameters: dict[str, str] = {}
    for argument in arguments:
        key, separator, value = argument.partition("=")
        if not separator:
            raise UsageError("parameter_invalid", f"invalid --param `{key}`; expected KEY=VALUE")
        if key in parameters:
            raise UsageError("parameter_invalid", f"--param sets `{key}` twice; remove one")
        parameters[key] = value
    return parameters


def check_parameters(parameters: Mapping[str, str], mask_secrets: Callable[[str], str]) -> None:
    """Raise `parameter_invalid` unless each parameter can be stored, and be a distinct variable."""
    keys_by_variable: dict[str, str] = {}
    byte_count = 0
    for key, value in parameters.items():
        if not _KEY.fullmatch(key):
            expected = "a letter, followed by letters, digits, `_` and `-`"
            raise _build_error(f"invalid parameter key `{key}`; expected {expected}")
        if not isinstance(value, str) or _INVALID_CHARACTER.search(value):
            raise _build_error(f"the value of the parameter `{key}` is not UTF-8 text")
        if mask_secrets(value) != value:
            raise _build_error(
                f"the parameter `{key}` contains the value of a secret, which cannot be stored;"
                " read it from the step's secret instead"
            )
        variable = _get_variable_name(key)
        other_key = keys_by_variable.setdefault(variable, key)
        if other_key != key:
            raise _build_error(f"`{other_key}` and `{key}` would both set {variable}; rename one")
        byte_count += len(f"{variable}={value}".encode())
    if byte_count > MAX_PARAMETER_BYTES:
        raise _build_error("the parameters exceed 64 KiB; refer to larger files by path")


def _get_variable_name(key: str) -> str:
    return f"KXM_PARAM_{key.upper().replace('-', '_')}"


def _build_error(message: str) -> UsageError:
    return UsageError("parameter_invalid", message)
