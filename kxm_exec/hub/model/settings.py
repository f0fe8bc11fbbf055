"""The hub's settings."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network, ip_network

from kxm_compile.base.errors import UsageError

Network = IPv4Network | IPv6Network

SECOND_MS = 1000
HOUR_MS = 3600 * SECOND_MS
DAY_MS = 24 * HOUR_MS


@dataclass(frozen=True, slots=True)
class HubSettings:
    host: str
    port: int
    message_ttl_ms: int
    message_retention_ms: int
    rate_limit: int
    rate_window_ms: int
    trusted_proxies: tuple[Network, ...]

    @classmethod
    def from_environment(cls, environment: Mapping[str, str]) -> HubSettings:
        """Return the settings. Raises `UsageError` for an invalid variable."""

        def read_integer(name: str, default: int, minimum: int, maximum: int) -> int:
            text = environment.get(name, "").strip() or str(default)
            if text.isdecimal() and len(text) < 20 and minimum <= int(text) <= maximum:
                return int(text)
            message = f"{name} must be an integer from {minimum} to {maximum}"
            raise UsageError("invalid_setting", message)

        return cls(
            host=environment.get("KXM_HOST", "").strip() or "127.0.0.1",
            port=read_integer("KXM_PORT", 7331, 0, 65_535),
            message_ttl_ms=read_integer("KXM_MESSAGE_TTL_MS", DAY_MS, SECOND_MS, 7 * DAY_MS),
            message_retention_ms=read_integer(
                "KXM_MESSAGE_RETENTION_MS", 7 * DAY_MS, SECOND_MS, 3650 * DAY_MS
            ),
            rate_limit=read_integer("KXM_RATE_LIMIT_MAX", 600, 1, 2**53),
            rate_window_ms=read_integer("KXM_RATE_LIMIT_WINDOW_MS", 60 * SECOND_MS, 1, DAY_MS),
            trusted_proxies=_parse_networks(environment.get("KXM_TRUSTED_PROXIES", "")),
        )


def _parse_networks(text: str) -> tuple[Network, ...]:
    try:
        return tuple(ip_network(item, strict=False) for item in text.replace(",", " ").split())
    except ValueError as error:
        message = f"KXM_TRUSTED_PROXIES must list IP addresses or CIDR ranges: {error}"
        raise UsageError("invalid_setting", message) from None
