"""Looks up webhook secrets in the hub's definitions, without validating the definitions.

Validation is the hub's responsibility, and would take longer than sending a signal.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from kxm_compile.base.constants import FILE_VARIABLE, INLINE_VARIABLE
from kxm_compile.base.errors import UsageError
from kxm_compile.base.formatting import format_suggestion
from kxm_compile.base.hub_text import trim_whitespace
from kxm_compile.base.paths import expand_user
from kxm_compile.pipeline.sources import FileSource, get_hub_source
from kxm_exec.base.secret_files import add_secret_files

# A regular expression, so that the secrets of a file with a syntax error are still protected.
_SECRET_VARIABLE = re.compile(
    r'"(?:secret|signalSecret|previous(?:Signal)?Secret)Env"\s*:\s*"([^"]*)"'
)


def read_hub_secret_names(environment: Mapping[str, str] = os.environ) -> set[str]:
    """Return the names of the variables that the definitions use for secrets.

    Raises `UsageError` if the definitions file cannot be read.
    """
    definitions = environment.get(INLINE_VARIABLE, "")
    if path := environment.get(FILE_VARIABLE, "").strip():
        try:
            definitions += expand_user(path).read_text(encoding="utf-8", errors="replace")
        except OSError as error:
            # The path is omitted: it may be the definitions themselves, in the wrong variable.
            message = (
                f"the file in {FILE_VARIABLE} cannot be read from here ({error.strerror}), so its"
                " secrets cannot be withheld from agents and gates: use an absolute path, or unset"
                " the variable"
            )
            raise UsageError("workflow_source_invalid", message) from None
    return {name.strip() for name in _SECRET_VARIABLE.findall(definitions)}


def find_declared_secret(
    definition_id: str, fields: Sequence[str], environment: Mapping[str, str]
) -> str | None:
    """Return the value of the first of `fields` that the definition declares, as the hub reads it.

    Returns None if `environment` configures no definitions. Raises `UsageError` if they are
    malformed or do not contain `definition_id`, or if the secret's variable is not set.
    """
    definition = _find_definition(definition_id, environment)
    if definition is None:
        return None
    declared_fields = (name for name in fields if name in definition or f"{name}Env" in definition)
    field = next(declared_fields, fields[-1])
    if literal := _get_string(definition, field):
        return literal
    variable = _get_string(definition, f"{field}Env")
    if not variable:
        raise _build_source_error(f"`{definition_id}` has no usable `{field}Env`")
    if secret := _get_string(add_secret_files(environment), variable):
        return secret
    hint = f"set {variable}, which `{definition_id}` names as its `{field}Env`"
    raise UsageError("workflow_secret_missing", f"no secret to sign with: {hint}")


def _find_definition(definition_id: str, environment: Mapping[str, str]) -> dict[str, Any] | None:
    source = get_hub_source(environment)
    if source is None:
        return None
    content: str | bytes
    if isinstance(source, FileSource):
        source_name, content = str(source.path), source.path.read_bytes()
    else:
        source_name, content = INLINE_VARIABLE, trim_whitespace(source.text)
    try:
        data = json.loads(content)
    except (ValueError, RecursionError):
        data = None
    if not isinstance(data, list):
        raise _build_source_error(f"{source_name} must be a JSON array of definitions")
    definitions = {_get_string(entry, "id"): entry for entry in data if isinstance(entry, dict)}
    if definition_id not in definitions:
        suggestion = format_suggestion(definition_id, definitions)
        message = f"{source_name} does not define `{definition_id}`; {suggestion}"
        raise UsageError("webhook_not_found", message.removesuffix("; "))
    return definitions[definition_id]


def _get_string(definition: Mapping[str, Any], key: str) -> str:
    value = definition.get(key)
    return trim_whitespace(value) if isinstance(value, str) else ""


def _build_source_error(reason: str) -> UsageError:
    return UsageError("workflow_source_invalid", f"{reason}; run `kxm gate validate`")
