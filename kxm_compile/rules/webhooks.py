"""Checks that hub definitions have unique ids and valid secrets.

These rules read the document, not its graphs, so they also cover definitions with other errors.
"""

from __future__ import annotations

import json
from collections.abc import Container, Iterator, Mapping
from itertools import product

from kxm_compile.base import hub_text
from kxm_compile.diagnostics.document import Document, KeyPath, Location
from kxm_compile.diagnostics.findings import Finding, build_error
from kxm_compile.model.workflow import SecretSource
from kxm_compile.parsing.masking import mask_secret_fields
from kxm_compile.rules.common import find_duplicates
from kxm_compile.schema_validation.hub import get_secret_length_limits

_SECRET_FIELDS = ("secret", "signalSecret", "previousSecret", "previousSignalSecret")


def check_ids(document: Document, invalid_paths: Container[KeyPath] = ()) -> Iterator[Finding]:
    """Yield an error for each duplicate workflow id, skipping the ids at `invalid_paths`."""
    ids = (
        (_get_valid_string(document, (index, "id"), invalid_paths), index)
        for index in range(len(document.data))
    )
    for first_index, duplicate_index in find_duplicates(pair for pair in ids if pair[0]):
        yield build_error(
            "workflow_id_duplicate",
            f"duplicate workflow id: {document.get(duplicate_index, 'id')}",
            document.locate_value(duplicate_index, "id"),
            help="use a unique `id` for each workflow: it is the last segment of the webhook URL",
            related=(document.locate_value(first_index, "id", label="first used here"),),
        )


def check_secrets(
    document: Document, environment: Mapping[str, str], invalid_paths: Container[KeyPath] = ()
) -> Iterator[Finding]:
    """Yield an error for each secret variable that is unset or invalid in `environment`."""
    for index, field in product(range(len(document.data)), _SECRET_FIELDS):
        if variable := _get_valid_string(
            document, key_path := (index, f"{field}Env"), invalid_paths
        ):
            yield from _check_secret_value(
                document.locate_key(*key_path), field, SecretSource(variable, None), environment
            )


def _get_valid_string(
    document: Document, key_path: KeyPath, invalid_paths: Container[KeyPath]
) -> str | None:
    return None if key_path in invalid_paths else document.get(*key_path)


def _check_secret_value(
    location: Location, field: str, secret: SecretSource, environment: Mapping[str, str]
) -> Iterator[Finding]:
    # The field may contain a pasted secret, so print it only if an excerpt would not mask it.
    line = f"{field}Env: {json.dumps(secret.variable)}"
    is_printable = mask_secret_fields(line) == line
    variable = f"`{secret.variable}`" if is_printable else f"the variable that `{field}Env` names"
    value = secret.read_value(environment)
    min_length, max_length = get_secret_length_limits()
    if value is None:
        yield build_error(
            "secret_unset",
            f"workflow.{field} must be a string: {variable} is not set",
            location,
            help="export it in the environment of the hub and of this command"
            if is_printable
            else f"`{field}Env` takes a variable name: if this is the secret itself, "
            "move it into a variable",
        )
    elif not min_length <= (length := hub_text.get_utf16_length(value)) <= max_length:
        reason = f"must contain at least {min_length} characters"
        if not 0 < length < min_length:
            reason = f"exceeds {max_length} characters" if length else "cannot be empty"
        yield build_error(
            "secret_invalid",
            f"workflow.{field} {reason}: check {variable}",
            location,
            help="set it to a random value, such as the output of `openssl rand -hex 32`",
        )
