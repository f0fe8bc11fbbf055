"""Serves the logs of a run's processes in bounded pages."""

from __future__ import annotations

import re
from collections.abc import Iterator

from aiohttp import web

from kxm_compile.base.errors import KxmError
from kxm_compile.base.terminal import escape_unprintable
from kxm_exec.dashboard.pages.run_detail import open_run
from kxm_exec.dashboard.routing import RequestContext, RouteTable
from kxm_exec.queries.log_pages import LogStream
from kxm_exec.queries.run_logs import list_process_logs
from kxm_exec.runtime import Run

_PAGE_BYTES = 64 * 1024
_ANSI_STYLE = re.compile(r"\x1b\[[0-9;]*[mK]")
_OMISSION_NOTICE = "[the log omits its middle; `kxm runs logs` also prints its beginning]\n"

route = RouteTable()


@route("GET", r"/runs/{run_id}/logs/{number:\d{1,9}}/{process_id}/{part}")
def read_log_page(
    context: RequestContext, run_id: str, number: str, process_id: str, part: str
) -> web.Response:
    """Return the page that ends at `before`, or else the text from `after`, up to the last page."""
    run = open_run(context, run_id)
    stream = _find_stream(run, int(number), process_id, part)
    has_ended = run.history.attempts[int(number) - 1].ended_at is not None or run.history.has_ended
    end_offset = context.get_integer("before", stream.get_size())
    start_offset = context.get_integer("after", 0)
    if end_offset - start_offset > _PAGE_BYTES:
        start_offset = _find_character_start(stream, end_offset - _PAGE_BYTES)
    page = stream.read_page(start_offset, end_offset - start_offset, is_complete=has_ended)
    text = page.display_text
    if "before" in context.fields and page.offset >= end_offset:
        text, start_offset = _OMISSION_NOTICE, 0
    return web.json_response(
        {
            "text": escape_unprintable(_ANSI_STYLE.sub("", text)),
            "start": start_offset,
            "end": page.next_offset,
            "complete": has_ended and page.next_offset >= end_offset,
        }
    )


def _find_character_start(stream: LogStream, offset: int) -> int:
    """Skip the rest of a UTF-8 character, each byte of which decodes to U+FFFD."""
    text = stream.read_page(offset, 4).text[:3]
    return offset + len(text) - len(text.lstrip("\ufffd"))


def _find_stream(run: Run, number: int, process_id: str, part: str) -> LogStream:
    for stream in _iterate_streams(run, number, process_id):
        if stream.part == part:
            return stream
    raise KxmError("log_not_found", f"attempt {number} has no log `{process_id}/{part}`")


def _iterate_streams(run: Run, number: int, process_id: str) -> Iterator[LogStream]:
    for attempt in run.history.attempts[number - 1 : number]:
        for process in list_process_logs(run, attempt):
            if process.id == process_id:
                yield from process.list_visible_streams()
                yield process.get_stream("output")
