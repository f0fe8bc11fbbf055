"""Expands a prefix of a run id, for the routes and for the commands that read the store."""

from __future__ import annotations

import re

from kxm_exec.hub.model.errors import HttpError
from kxm_exec.hub.store.unit_of_work import UnitOfWork

_PREFIX = re.compile(r"(?:run_)?([0-9a-f]{1,32})")
_ID_DIGITS = 32


def is_run_id(text: str) -> bool:
    """Return whether `text` has the form of a complete run id."""
    return bool(re.fullmatch(r"run_[0-9a-f]{32}", text))


def expand_run_id(store: UnitOfWork, prefix: str, agent_id: str | None = None) -> str:
    """Return the id that begins with `prefix`, or `prefix` itself if there is none.

    `run_` may be omitted. With `agent_id`, only that coordinator's runs match a partial id.
    Raises `HttpError` if several runs match.
    """
    match = _PREFIX.fullmatch(prefix)
    if not match:
        return prefix
    if len(match[1]) == _ID_DIGITS:
        return f"run_{match[1]}"
    run_ids = store.run_lists.find_run_ids(match[1], agent_id, 2)
    if len(run_ids) > 1:
        message = f"the prefix `{prefix}` matches several runs; specify more digits of the id"
        raise HttpError(409, "run_ambiguous", message)
    return run_ids[0] if run_ids else prefix
