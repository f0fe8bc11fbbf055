"""A bare handler: verifies the HMAC and makes one autocommitted insert for each request.

`python minimal_postgres_hub.py SECRET URL` serves on a free loopback port.
"""

import asyncio
import hmac
import sys

import uvloop
from aiohttp import web
from psycopg_pool import AsyncConnectionPool


async def run_server(secret, url):
    async def handle_start(request):
        body = await request.read()
        expected = "sha256=" + hmac.digest(secret, body, "sha256").hex()
        if not hmac.compare_digest(request.headers["x-hub-signature-256"], expected):
            return web.Response(status=401)
        async with pool.connection() as connection:
            await connection.execute("INSERT INTO starts (body) VALUES (%s)", (body,))
        return web.Response(status=202, body=b"{}")

    async with AsyncConnectionPool(url, min_size=16, kwargs={"autocommit": True}) as pool:
        async with pool.connection() as connection:
            await connection.execute("CREATE TABLE starts (id bigserial PRIMARY KEY, body bytea)")
        handler = web.Server(handle_start, access_log=None)
        server = await asyncio.get_running_loop().create_server(handler, "127.0.0.1", 0)
        await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(run_server(sys.argv[1].encode(), sys.argv[2]))
