"""Withholds secrets from a child's environment, and masks them in its output."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Collection, Iterable, Mapping

from kxm_exec.base.hub_secrets import read_hub_secret_names
from kxm_exec.base.redaction import find_secret_values, is_credential_like, mask_literals
from kxm_exec.process.bindings import remove_caller_bindings

MIN_SECRET_LINE_LENGTH = 16
_WITHHELD_NAME = re.compile(
    r"KXM_(?:.*(?:SECRET|TOKEN|KEY|PASSWORD).*|AGENT_ID|WEBHOOK_WORKFLOWS.*)"
)
# These names look like those of secrets, but the values are identifiers or paths.
_PUBLIC_VALUE_NAME = re.compile(
    r"KXM_(?!SECRET_).*(?:(?:SIGNAL|IDEMPOTENCY|REQUIREMENT)_KEY(?:_PREFIX)?|_FILE|_PATH|_DIR)"
)


def build_child_environment(
    overrides: Mapping[str, str],
    inherited: Mapping[str, str] = os.environ,
    *,
    excluded_names: Iterable[str] = (),
    excluded_values: Iterable[str] = (),
) -> dict[str, str]:
    """Return `overrides` merged over the variables of `inherited` that a child may read.

    That excludes KXM's secrets and tokens, the secrets that a hub file names, `excluded_names`,
    every variable that contains one of those credentials or of `excluded_values`, and bindings to
    the caller. Raises `UsageError` if the hub file is unreadable.
    """
    inherited = dict(inherited)  # `os.environ` decodes each variable on every access.
    secret_names = read_hub_secret_names(inherited).union(excluded_names)
    credentials = find_credentials(inherited, secret_names).union(excluded_values)
    # A credential that this child is granted may also stay in its other variables.
    credentials -= {value.strip() for value in overrides.values()}
    copy_names = find_credential_copies(inherited, secret_names, credentials)
    retained = {
        name: value
        for name, value in inherited.items()
        if name not in copy_names and not _is_withheld_by_name(name, secret_names)
    }
    return remove_caller_bindings(retained) | dict(overrides)


def find_credentials(environment: Mapping[str, str], secret_names: Iterable[str]) -> set[str]:
    """Return the credential-like values of KXM's secret variables and of `secret_names`."""
    kxm_variables = {
        name: value
        for name, value in environment.items()
        if name.startswith("KXM_") and not _PUBLIC_VALUE_NAME.fullmatch(name)
    }
    values = find_secret_values(kxm_variables)
    values += [environment.get(name, "").strip() for name in secret_names]
    return {value for value in values if is_credential_like(value)}


def find_credential_copies(
    environment: Mapping[str, str], secret_names: Collection[str], credentials: Collection[str]
) -> set[str]:
    """Return the names of the variables that are withheld only for containing a credential."""
    if not credentials:
        return set()
    return {
        name
        for name, value in environment.items()
        if any(credential in value for credential in credentials)
        and not _is_withheld_by_name(name, secret_names)
    }


def find_withheld_copies(
    environment: Mapping[str, str], excluded_names: Iterable[str] = ()
) -> dict[str, list[str]]:
    """Map each variable that is withheld for containing a credential to that credential's names.

    Raises `UsageError` if the hub file is unreadable.
    """
    secret_names = read_hub_secret_names(environment).union(excluded_names)
    source_names_by_copy: dict[str, list[str]] = {}
    for name, value in sorted(environment.items()):
        credentials = find_credentials({name: value}, secret_names)
        for copy_name in sorted(find_credential_copies(environment, secret_names, credentials)):
            source_names_by_copy.setdefault(copy_name, []).append(name)
    return source_names_by_copy


def _is_withheld_by_name(name: str, secret_names: Collection[str]) -> bool:
    return name in secret_names or bool(_WITHHELD_NAME.fullmatch(name))


def mask_secrets(text: str, secrets: Iterable[str]) -> str:
    """Return `text` with `secrets` masked, including their JSON-escaped forms."""
    return mask_literals(text, list_secret_variants(secrets))


def list_secret_variants(secrets: Iterable[str]) -> set[str]:
    """Return the forms in which a child may print `secrets`."""
    variants = {secret.strip() for secret in secrets} - {""}
    # The lines of a multi-line key may be printed indented, or with different line endings.
    lines = [line.strip() for secret in variants for line in secret.splitlines()]
    variants.update(line for line in lines if len(line) >= MIN_SECRET_LINE_LENGTH)
    # Escaped twice, because a harness's JSON output contains the reply's JSON as a string.
    for _ in range(2):
        for variant in list(variants):
            variants.add(json.dumps(variant)[1:-1])
            variants.add(json.dumps(variant, ensure_ascii=False)[1:-1])
    return variants
