"""The hub's HTTP server, built on aiohttp."""
