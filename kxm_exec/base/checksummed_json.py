"""Serializes JSON objects with a CRC-32 as the last key, so SQL can still query them."""

from __future__ import annotations

from typing import Any
from zlib import crc32

import orjson

from kxm_exec.base.database import CorruptRecordError

_SUFFIX = b',"crc32":"%08x"}'
_SUFFIX_LENGTH = len(_SUFFIX % 0)


def encode_record(record: object) -> str:
    """Return the text of `record`, a non-empty mapping. SQL that edits it must remove `crc32`."""
    body = orjson.dumps(record)[:-1]
    return (body + _SUFFIX % crc32(body)).decode()


def decode_record(text: str | bytes) -> Any:
    """Return the mapping in `text`. Records from store version 1 have no checksum.

    Raises `CorruptRecordError` if `text` is not a JSON object or fails its checksum.
    """
    try:
        record = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise CorruptRecordError("a record is not valid JSON") from error
    if not isinstance(record, dict):
        raise CorruptRecordError("a record is not a JSON object")
    if record.pop("crc32", None) is not None:
        raw = text.encode() if isinstance(text, str) else text
        if raw[-_SUFFIX_LENGTH:] != _SUFFIX % crc32(raw[:-_SUFFIX_LENGTH]):
            raise CorruptRecordError("a record fails its checksum")
    return record
