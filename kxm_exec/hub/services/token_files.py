"""Saved tokens: one file for each store, in the user's state directory.

They are outside the workspace, which agents can read. The first store uses `tokens.json`.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from kxm_compile.base.errors import KxmError
from kxm_compile.base.files import write_atomic
from kxm_exec.base.hub_workspace import HubWorkspace
from kxm_exec.base.ids import generate_id
from kxm_exec.hub.services.tokens import HubTokens, get_tokens_path, parse_tokens, resolve_tokens

if TYPE_CHECKING:
    from kxm_exec.hub.store.unit_of_work import UnitOfWork

_NO_TOKENS = HubTokens("", {})


@dataclass(frozen=True)
class TokenFile:
    path: Path
    tokens: HubTokens = _NO_TOKENS
    store_path: str | None = None
    """None in a legacy `tokens.json`, which all stores shared."""
    store_id: str | None = None
    port: int | None = None
    """The port on which the store's hub last listened."""
    shared_tokens: HubTokens | None = None
    """The legacy file's tokens, for stores that have not been migrated yet."""

    def save(self) -> None:
        content = {
            **_serialize_tokens(self.tokens),
            "store": self.store_path,
            "storeId": self.store_id,
            "port": self.port,
            "shared": self.shared_tokens and _serialize_tokens(self.shared_tokens),
        }
        write_atomic(self.path, json.dumps(content, indent=2).encode(), durable=True)


def load_tokens(
    environment: Mapping[str, str], workspace: HubWorkspace, store: UnitOfWork
) -> tuple[HubTokens, TokenFile]:
    """Return the tokens to serve `store` with, and the file in which they are now saved.

    Raises `KxmError` for an invalid setting or a damaged file.
    """
    store_path = _get_store_path(workspace)
    store_id, predates_token_files = store.metadata.read_identity()
    if not workspace.database_path:
        predates_token_files = (workspace.state_directory / "processes").exists()
    with _lock_directory():
        file = _find_file(store_path, store_id, predates_token_files)
        tokens, saved_tokens = resolve_tokens(environment, file.tokens)
        file = replace(file, tokens=saved_tokens, store_path=store_path, store_id=store_id)
        file.save()
    return tokens, file


def find_admin_token(port: int | None, workspace: HubWorkspace) -> str:
    """Return the generated admin token of the local hub on `port`, or "" if there is none.

    If no hub has used `port`, it may be forwarded: the workspace's own store is tried, and then
    the only store. Raises `KxmError` if that would need a damaged file.
    """
    files, errors = _read_files()
    candidates = [file for file in files if port and file.port == port]
    if errors and not candidates:
        raise errors[0]
    candidates += [file for file in files if file.store_path == _get_store_path(workspace)]
    candidates += [file for file in files if file.store_path is None or len(files) == 1]
    return candidates[0].tokens.admin if candidates else ""


def _find_file(store_path: str, store_id: str, predates_token_files: bool) -> TokenFile:
    files, errors = _read_files()
    for file in files:
        if file.store_path == store_path:
            return file
    if errors:
        raise errors[0]
    for file in files:
        # A store that was moved keeps its tokens. A copy, whose original remains, does not.
        if file.store_id == store_id and not Path(file.store_path or "").exists():
            return file
    first_file = next((file for file in files if file.path == get_tokens_path()), None)
    if not first_file:
        return TokenFile(get_tokens_path())
    new_path = get_tokens_path().with_stem(generate_id("tokens").replace("_", "-"))
    if not predates_token_files:
        return TokenFile(new_path)
    if first_file.store_path is None:
        return replace(first_file, shared_tokens=first_file.tokens)
    return TokenFile(new_path, first_file.shared_tokens or _NO_TOKENS)


def _read_files() -> tuple[list[TokenFile], list[KxmError]]:
    """Return the valid files, last saved first, and an error for each damaged one."""
    paths = get_tokens_path().parent.glob("tokens*.json")
    files, errors = [], []
    for path in sorted(paths, key=lambda path: path.stat().st_mtime_ns, reverse=True):
        try:
            files.append(_read_file(path))
        except (ValueError, LookupError, TypeError):
            message = f"{path} is damaged; delete it, and set KXM_PROJECT_TOKENS again"
            errors.append(KxmError("tokens_damaged", message))
    return files, errors


def _read_file(path: Path) -> TokenFile:
    content = json.loads(path.read_bytes())
    return TokenFile(
        path,
        parse_tokens(content),
        content.get("store"),
        content.get("storeId"),
        content.get("port"),
        parse_tokens(content["shared"]) if content.get("shared") else None,
    )


def _serialize_tokens(tokens: HubTokens) -> dict[str, object]:
    return {"admin": tokens.admin, "projects": tokens.projects}


def _get_store_path(workspace: HubWorkspace) -> str:
    return os.path.realpath(workspace.database_path or workspace.state_directory / ":memory:")


@contextmanager
def _lock_directory() -> Iterator[None]:
    """Prevent concurrently starting hubs from selecting the same token file."""
    import fcntl  # Imported lazily: the admin commands import this module on Windows.

    directory = get_tokens_path().parent
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (directory / "tokens.lock").open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
