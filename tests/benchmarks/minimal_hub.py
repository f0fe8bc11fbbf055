"""A lower bound on the cost of a durable start on aiohttp: verify the HMAC and commit one row.

`python minimal_hub.py SECRET` serves on a free loopback port. It neither parses nor deduplicates
deliveries.
"""

import asyncio
import hmac
import sqlite3
import sys

import uvloop
from aiohttp import web


async def run_server(secret):
    loop, batch = asyncio.get_running_loop(), {}
    store = sqlite3.connect("minimal.db")
    store.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE starts (body)"
    )

    def commit_batch():
        with store:
            store.executemany("INSERT INTO starts VALUES (?)", batch.values())
        for committed in batch:
            committed.set_result(None)
        batch.clear()

    async def handle_start(request):
        body = await request.read()
        expected = "sha256=" + hmac.digest(secret, body, "sha256").hex()
        if not hmac.compare_digest(request.headers["x-hub-signature-256"], expected):
            return web.Response(status=401)
        if not batch:
            loop.call_soon(commit_batch)
        committed = loop.create_future()
        batch[committed] = (body,)
        await committed
        return web.Response(status=202, body=b"{}")

    server = await loop.create_server(web.Server(handle_start, access_log=None), "127.0.0.1", 0)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(run_server(sys.argv[1].encode()))
