"""Masks credentials in displayed and exported data."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

REDACTED = "[redacted]"

# Each alternative is anchored at a word start and never backtracks, so matching takes time
# linear in the length of the text.
_CREDENTIAL = re.compile(
    r"""
    (?:(?<![A-Za-z0-9]) | (?<=\\[nt]))(?:
        sk-[\w-]{8,}+
      | (?:gh[pousr]|github_pat)_\w{20,}+
      | key_[0-9a-f]{32}(?![A-Za-z0-9])
      | xox[baprs]-[\w-]{10,}+
      | ya29\.[\w.-]{10,}+
      | 1//[\w-]{20,}+
      | Bearer[ \t]++[\w.~+/=-]++
      | (?i:bearer)[ \t]++[\w.~+/=-]{16,}+
      | [0-9A-Fa-f]{64}(?![A-Za-z0-9])
    )
    | \b(?P<name>
        (?:KXM_(?=\w*?(?:TOKEN|SECRET|KEY))\w++ | GITHUB_TOKEN | GH_TOKEN)=
      | (?i:(?:access|refresh|id)_token)["']?+[ \t]*+[=:][ \t]*+
    )(?:"[^"\n]*+" | '[^'\n]*+' | \{[^{}\n]*+} | \[redacted] | \S++)
    """,
    re.ASCII | re.VERBOSE,
)
_SECRET_NAME = re.compile(r"(?:TOKEN|SECRET|KEY|PASSWORD)S?(?:_|$)", re.IGNORECASE)
MIN_SECRET_LENGTH = 8
"""A shorter value, as in `USE_KEY=1`, would match ordinary words."""
MIN_ALPHABETIC_CREDENTIAL_LENGTH = 16
_AUDIT_HASHES = {"sha256", "requestSha256", "replySha256"}
_PUBLIC_FIELDS = {*_AUDIT_HASHES, "signalKey", "deliveryId", "correlationId", "idempotencyKey"}


def redact_text(text: str, secrets: Sequence[str] = ()) -> str:
    """Return `text` with `secrets` and all matches of known credential patterns masked."""
    masked = mask_literals(text, secrets)
    return _CREDENTIAL.sub(lambda match: (match["name"] or "") + REDACTED, masked)


def mask_literals(text: str, secrets: Iterable[str]) -> str:
    """Return `text` with each occurrence of `secrets` replaced by `REDACTED`."""
    matches = [secret for secret in secrets if secret and secret in text]
    if not matches:
        return text
    # One pass, longest first: a secret can be a substring of another, or of `REDACTED`.
    matches.sort(key=len, reverse=True)
    return re.sub("|".join(map(re.escape, matches)), REDACTED, text)


def redact_data(data: Any, secrets: Sequence[str] = ()) -> Any:
    """Return a copy of JSON `data` with its strings redacted, except audit hashes and ids."""
    if isinstance(data, str):
        return redact_text(data, secrets)
    if isinstance(data, Mapping):
        redacted = {}
        for key, value in data.items():
            # A field name is preserved even if it is the value of a variable such as SORT_KEY.
            redacted_key = key if key.isalpha() else redact_text(key, secrets)
            is_public = key in _PUBLIC_FIELDS and isinstance(value, str)
            redacted[redacted_key] = value if is_public else redact_data(value, secrets)
        return redacted
    if isinstance(data, list | tuple):
        return [redact_data(item, secrets) for item in data]
    return data


def find_secret_values(environment: Mapping[str, str]) -> list[str]:
    """Return the values of the variables whose names indicate a secret, longest first."""
    values = {value.strip() for name, value in environment.items() if _SECRET_NAME.search(name)}
    values.update(re.findall(r':\s*"([^"]+)"', environment.get("KXM_PROJECT_TOKENS", "")))
    return select_maskable_secrets(values)


def select_maskable_secrets(values: Set[str]) -> list[str]:
    """Return the `values` of at least `MIN_SECRET_LENGTH` characters, longest first."""
    secrets = [value for value in values if len(value) >= MIN_SECRET_LENGTH]
    return sorted(secrets, key=len, reverse=True)


def is_credential_like(value: str) -> bool:
    """Return whether `value` is too unusual to occur by chance, unlike the word `development`."""
    min_length = MIN_ALPHABETIC_CREDENTIAL_LENGTH if value.isalpha() else MIN_SECRET_LENGTH
    return len(value) >= min_length
