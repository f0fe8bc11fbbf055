"""Reads the hub's secrets from the files in `KXM_SECRETS_DIR`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

from kxm_compile.base.errors import UsageError
from kxm_compile.base.paths import expand_user


def add_secret_files(environment: Mapping[str, str]) -> dict[str, str]:
    """Return `environment` plus one variable for each file in `KXM_SECRETS_DIR`.

    A process's environment cannot change, so only a file can provide a new secret to a reload.
    Raises `UsageError` if a file is unreadable or is in the format of an environment file.
    """
    variables = dict(environment)
    if directory := environment.get("KXM_SECRETS_DIR", "").strip():
        path = expand_user(directory)
        try:
            for path in sorted(expand_user(directory).iterdir()):
                if path.name.isidentifier() and path.is_file():
                    variables[path.name] = _read_secret(path)
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", "it is not UTF-8 text")
            message = f"KXM_SECRETS_DIR: cannot read {path}: {cause}"
            raise UsageError("invalid_setting", message) from None
    return variables


def _read_secret(path: Path) -> str:
    secret = path.read_text(encoding="utf-8-sig").strip()
    # The hub would start with such a value, and then reject every signature.
    if re.search(rf"^(export +)?{path.name} *=", secret, re.MULTILINE):
        message = f"KXM_SECRETS_DIR: {path} must contain only the secret, without `{path.name}=`"
        raise UsageError("invalid_setting", message)
    return secret
