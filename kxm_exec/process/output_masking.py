"""Masks secrets in a stream whose chunks can split them."""

from __future__ import annotations

import re
from collections.abc import Iterable

from kxm_exec.base.redaction import REDACTED
from kxm_exec.process.environment import list_secret_variants


class StreamMasker:
    """Masks as `mask_secrets` does. Only bytes that may start a secret are delayed."""

    def __init__(self, secrets: Iterable[str]) -> None:
        variants = {text.encode(errors="surrogateescape") for text in list_secret_variants(secrets)}
        # Longest first, because a secret can be a prefix of another.
        self._secrets = sorted(variants, key=len, reverse=True)
        self._pending = b""

    def mask_chunk(self, chunk: bytes, *, is_final: bool = False) -> bytes:
        """Return the masked bytes that no later chunk can change. `is_final` ends the stream."""
        data = self._pending + chunk
        masked_parts, offset = [], 0
        pending_offset = len(data) if is_final else self._find_partial_secret(data, 0)
        for match in self._find_secrets(data):
            if match.start() >= pending_offset:
                break
            masked_parts += [data[offset : match.start()], REDACTED.encode()]
            offset = match.end()
            if offset > pending_offset:
                pending_offset = self._find_partial_secret(data, offset)
        self._pending = data[pending_offset:]
        return b"".join([*masked_parts, data[offset:pending_offset]])

    def _find_secrets(self, data: bytes) -> Iterable[re.Match[bytes]]:
        # Substring search is much faster than an alternation, and most chunks have no secret.
        patterns = [re.escape(secret) for secret in self._secrets if secret in data]
        return re.finditer(b"|".join(patterns), data) if patterns else ()

    def _find_partial_secret(self, data: bytes, min_offset: int) -> int:
        """Return the offset of the longest suffix that is a proper prefix of a secret."""
        first_offset = len(data)
        for secret in self._secrets:
            offset = max(min_offset, len(data) - len(secret) + 1)
            while (offset := data.find(secret[0], offset, first_offset)) >= 0:
                if secret.startswith(data[offset:]):
                    first_offset = offset
                offset += 1
        return first_offset
