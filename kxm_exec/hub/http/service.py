"""The hub process: locks and opens the store, then serves until a termination signal."""

from __future__ import annotations

import asyncio
import gc
import os
import resource
import signal
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import uvloop

from kxm_compile.model.workflow import Workflow
from kxm_exec.base.clock import monotonic_ms, now_ms
from kxm_exec.base.hub_workspace import HubWorkspace, create_ignored_directory, lock_hub_database
from kxm_exec.hub.http.server import HubServer
from kxm_exec.hub.services.context import HubContext
from kxm_exec.hub.services.event_log import EventLog
from kxm_exec.hub.services.token_files import TokenFile, load_tokens
from kxm_exec.hub.services.tokens import resolve_shared_tokens
from kxm_exec.hub.store.opening import open_hub_store
from kxm_exec.process import pid_files

_MIN_OPEN_FILE_LIMIT = 10_240


def serve_hub(
    workflows: Sequence[Workflow],
    environment: Mapping[str, str],
    workspace: HubWorkspace,
    on_ready: Callable[[str, Path | None], None],
) -> None:
    """Serve until SIGTERM or SIGINT. SIGHUP reloads the definitions.

    Once requests are accepted, calls `on_ready` with the URL and the token file's path, if any.
    """
    os.umask(0o077)
    # Each connected agent holds a socket, and the usual soft limit is 256 or 1,024.
    with suppress(ValueError, OSError):
        soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        target_limit = (
            _MIN_OPEN_FILE_LIMIT
            if hard_limit == resource.RLIM_INFINITY
            else min(hard_limit, _MIN_OPEN_FILE_LIMIT)
        )
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft_limit, target_limit), hard_limit))
    with ExitStack() as stack:
        create_ignored_directory(workspace.state_directory)
        if workspace.database_path and not workspace.database_url:
            stack.enter_context(lock_hub_database(workspace.database_path))
        store = stack.enter_context(closing(open_hub_store(workspace)))
        log = stack.enter_context(closing(EventLog(sys.stderr.fileno())))
        with store.translate_errors():
            if store.is_shared:
                tokens, token_file = resolve_shared_tokens(environment), None
            else:
                tokens, token_file = load_tokens(environment, workspace, store)
            hub = HubContext(
                store, workflows, environment, tokens, workspace, log, now_ms, monotonic_ms
            )
        stack.enter_context(pid_files.hold_pid_file(workspace, "hub"))
        gc.freeze()
        uvloop.run(_serve_until_stopped(HubServer(hub, log.render_metrics), token_file, on_ready))


async def _serve_until_stopped(
    server: HubServer, token_file: TokenFile | None, on_ready: Callable[[str, Path | None], None]
) -> None:
    hub, stop = server.hub, asyncio.Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(signal_number, stop.set)
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, server.request_reload)
    async with server.listen() as url:
        if token_file:
            await asyncio.to_thread(replace(token_file, port=urlsplit(url).port).save)
        on_ready(url, token_file.path if token_file else None)
        hub.write_log({"time": hub.now_iso, "event": "hub_started", "url": url})
        await stop.wait()
    hub.write_log({"time": hub.now_iso, "event": "hub_stopped"})
