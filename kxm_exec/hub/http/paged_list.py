"""Streams a list of any length in one response, since KXM clients do not support cursors."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

import orjson
from aiohttp import web

from kxm_exec.hub.http.committer import Committer
from kxm_exec.hub.http.stream import abort_on_error, write_with_timeout
from kxm_exec.hub.model.records import Json

PAGE_SIZE = 200


class PagedList:
    """`items` reads the store, so each page must be read inside a transaction."""

    def __init__(self, name: str, items: Iterator[Json], limit: int | None) -> None:
        self.name, self._items = name, items
        self._limited_items = islice(items, limit)
        self._truncated = False
        self.first_page = self.read_next_page()

    def read_next_page(self) -> list[Json]:
        """Return the next items. The last page has fewer than `PAGE_SIZE`."""
        page = list(islice(self._limited_items, PAGE_SIZE))
        if len(page) < PAGE_SIZE and not self._truncated:
            self._truncated = next(self._items, None) is not None
        return page

    def format_suffix(self) -> bytes:
        """Return the JSON that follows the last item."""
        return b'],"truncated":true}' if self._truncated else b"]}"


async def send_list(
    committer: Committer, paged_list: PagedList, request: web.BaseRequest, headers: dict[str, str]
) -> web.StreamResponse:
    """Return the response. A list longer than one page is streamed, one transaction per page."""
    prefix = orjson.dumps({paged_list.name: paged_list.first_page}).removesuffix(b"]}")
    if len(paged_list.first_page) < PAGE_SIZE:
        return web.Response(body=prefix + paged_list.format_suffix(), headers=headers)
    response = web.StreamResponse(headers=headers)
    with abort_on_error(request):
        await response.prepare(request)
        await write_with_timeout(response, prefix)
        while page := await committer.submit_job(paged_list.read_next_page):
            await write_with_timeout(response, b"," + orjson.dumps(page)[1:-1])
        await write_with_timeout(response, paged_list.format_suffix())
    return response
