"""Keeps Temporal's payloads small: a large one is stored on the Git remote, and sent as a key."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence

from temporalio.api.common.v1 import Payload
from temporalio.converter import PayloadCodec

from kxm_exec.runtime.temporal.remote import RunRemote

MAX_INLINE_BYTES = 256 * 1024
_JSON_ENCODING = b"json/plain"
_REMOTE_ENCODING = b"kxm/git-remote"


class RemotePayloadCodec(PayloadCodec):
    def __init__(self, remote: RunRemote) -> None:
        self._remote = remote

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [await self._encode_payload(payload) for payload in payloads]

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [await self._decode_payload(payload) for payload in payloads]

    async def _encode_payload(self, payload: Payload) -> Payload:
        if len(payload.data) <= MAX_INLINE_BYTES or payload.metadata["encoding"] != _JSON_ENCODING:
            return payload
        key = await asyncio.to_thread(self._remote.push_payload, payload.data.decode())
        return Payload(metadata={"encoding": _REMOTE_ENCODING}, data=key.encode())

    async def _decode_payload(self, payload: Payload) -> Payload:
        if payload.metadata["encoding"] != _REMOTE_ENCODING:
            return payload
        text = await asyncio.to_thread(self._remote.fetch_payload, payload.data.decode())
        return Payload(metadata={"encoding": _JSON_ENCODING}, data=text.encode())
