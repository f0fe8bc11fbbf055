"""The hub's bearer tokens, from its environment and from those saved for its store."""

from __future__ import annotations

import hmac
import json
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kxm_compile.base.errors import UsageError
from kxm_exec.base.directories import get_state_home


@dataclass(frozen=True, slots=True, repr=False)
class HubTokens:
    admin: str
    projects: Mapping[str, str]
    saved_admin: str = ""
    """The generated token, which is valid again whenever `KXM_AUTH_TOKEN` is unset."""

    def get_project_token(self, project: str) -> str:
        """Return the token configured for `project`, or else the admin token."""
        return self.projects.get(project, self.admin)


def hash_agent_key(token: str, key: str) -> bytes:
    """Return the stored form of `key`. It depends on `token`, so a new token revokes the key."""
    return hmac.digest(b"kxm-agent-key", f"{token}\n{key}".encode(), "sha256")


def get_tokens_path() -> Path:
    """Return the path of the first store's token file. Other stores use the same directory."""
    return get_state_home() / "hub" / "tokens.json"


def parse_tokens(content: Any) -> HubTokens:
    """Return saved tokens. The admin token is empty unless one was generated.

    Raises `ValueError`, `LookupError` or `TypeError` if `content` is invalid.
    """
    return HubTokens(
        _parse_token(content["admin"]) if content["admin"] else "",
        _parse_project_tokens(content["projects"]),
    )


def resolve_unsaved_tokens(environment: Mapping[str, str]) -> HubTokens:
    """Return the tokens of a store that has none saved. Raises `UsageError`."""
    return resolve_tokens(environment, HubTokens("", {}))[0]


def resolve_shared_tokens(environment: Mapping[str, str]) -> HubTokens:
    """Return the tokens of a shared store, which are never generated. Raises `UsageError`."""
    if not environment.get("KXM_AUTH_TOKEN", "").strip():
        message = "with KXM_DATABASE_URL, set KXM_AUTH_TOKEN to the same token for every process"
        raise UsageError("admin_token_missing", message)
    return resolve_unsaved_tokens(environment)


def resolve_tokens(environment: Mapping[str, str], saved: HubTokens) -> tuple[HubTokens, HubTokens]:
    """Return the tokens to serve with, and those to save. Raises `UsageError` if one is invalid.

    A missing admin token is generated and saved. One from `KXM_AUTH_TOKEN` is not saved.
    """
    admin_setting = environment.get("KXM_AUTH_TOKEN", "").strip()
    projects_setting = environment.get("KXM_PROJECT_TOKENS", "").strip()
    try:
        admin = (
            _parse_token(admin_setting)
            if admin_setting
            else saved.admin or secrets.token_urlsafe(32)
        )
    except ValueError:
        raise UsageError("invalid_setting", "KXM_AUTH_TOKEN must be printable ASCII") from None
    try:
        projects = (
            _parse_project_tokens(json.loads(projects_setting))
            if projects_setting
            else saved.projects
        )
    except (ValueError, RecursionError):
        message = 'KXM_PROJECT_TOKENS must be a JSON object of ASCII tokens: {"product": "<token>"}'
        raise UsageError("invalid_setting", message) from None
    return HubTokens(admin, projects, saved.admin), HubTokens(
        saved.admin if admin_setting else admin, projects
    )


def _parse_project_tokens(value: Any) -> dict[str, str]:
    if not isinstance(value, dict):
        raise ValueError
    return {project.strip(): _parse_token(token) for project, token in value.items()}


def _parse_token(value: Any) -> str:
    """Return `value` trimmed. Raises `ValueError` if it is empty or unsafe in an HTTP header."""
    token = value.strip() if isinstance(value, str) else ""
    if not (token and token.isascii() and token.isprintable()):
        raise ValueError
    return token
