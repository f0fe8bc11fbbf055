"""Masks the hub's credentials in requests, so that no service can store, log or export them.

Masking on input precedes truncation, case folding and hashing, and a repeated request is masked
like the original, so deduplication still works.
"""

from __future__ import annotations

import re
import secrets
from collections.abc import Callable, Collection, Iterable
from typing import Any, TypeVar, cast
from zlib import crc32

import orjson

from kxm_exec.base.redaction import REDACTED, mask_literals, select_maskable_secrets
from kxm_exec.hub.model.records import WebhookDelivery

T = TypeVar("T")

_AGENT_KEY = re.compile(r"key_[0-9a-f]{32}")
_ENCODED_AGENT_KEY = re.compile(_AGENT_KEY.pattern.encode())
_CHECKSUM_LENGTH = 6


def generate_agent_key() -> str:
    """Return a key that ends in a checksum, by which it is recognized without being stored."""
    return _append_checksum(f"key_{secrets.token_hex(13)}")


class CredentialMasker:
    def __init__(
        self,
        credentials: Iterable[str],
        identifiers: Collection[str],
        is_stored_key: Callable[[str], bool],
    ) -> None:
        """`is_stored_key` recognizes the agent keys that have no checksum.

        A credential that is part of one of `identifiers` is public, and is not masked: requests
        must be able to name that project or stage.
        """
        public_text = "\n".join(identifiers)
        self._secrets = select_maskable_secrets(
            {value for value in credentials if value not in public_text}
        )
        self._encoded_secrets = [orjson.dumps(secret)[1:-1] for secret in self._secrets]
        self._is_stored_key = is_stored_key

    def mask_json(self, data: T) -> T:
        """Return JSON `data` with each credential in its keys and values replaced."""
        return cast("T", self._mask_value(data)) if self._has_candidate(data) else data

    def mask_delivery(self, delivery: WebhookDelivery) -> WebhookDelivery:
        """Return `delivery` with its id, event and payload masked. Its body is only hashed."""
        values = delivery.id, delivery.event, delivery.payload
        if not self._has_candidate(values):
            return delivery
        delivery_id, event, payload = self._mask_value(values)
        return delivery._replace(id=delivery_id, event=event, payload=payload)

    def _has_candidate(self, data: object) -> bool:
        """Search the serialized form, which is much faster than visiting each value."""
        encoded = orjson.dumps(data)
        for secret in self._encoded_secrets:
            if encoded.find(secret) >= 0:
                return True
        return _ENCODED_AGENT_KEY.search(encoded) is not None

    def _mask_value(self, value: Any) -> Any:
        if isinstance(value, str):
            return _AGENT_KEY.sub(self._mask_agent_key, mask_literals(value, self._secrets))
        if isinstance(value, dict):
            return {self._mask_value(key): self._mask_value(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._mask_value(item) for item in value]
        return value

    def _mask_agent_key(self, match: re.Match[str]) -> str:
        key = match[0]
        has_checksum = key == _append_checksum(key[:-_CHECKSUM_LENGTH])
        return REDACTED if has_checksum or self._is_stored_key(key) else key


def _append_checksum(prefix: str) -> str:
    return prefix + f"{crc32(prefix.encode()):08x}"[:_CHECKSUM_LENGTH]
