"""Finds the address of a client behind trusted reverse proxies."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from ipaddress import IPv4Address, IPv6Address, ip_address

from kxm_exec.hub.model.settings import Network


def find_client_address(
    peer: str, forwarded_headers: Iterable[str], trusted_proxies: Sequence[Network]
) -> str:
    """Return the rightmost address of `X-Forwarded-For` and `peer` that is not a trusted proxy.

    Each proxy appends its own peer, so the client controls everything further left.
    """
    client = _parse_address(peer)
    for hop in reversed(",".join(forwarded_headers).split(",")):
        is_trusted = client and any(client in network for network in trusted_proxies)
        if not is_trusted or not (address := _parse_address(hop.strip())):
            break
        client = address
    return str(client or peer)


def _parse_address(text: str) -> IPv4Address | IPv6Address | None:
    # Some proxies append the port, as in `192.0.2.1:443` and `[2001:db8::1]:443`.
    if text.startswith("["):
        text = text[1:].partition("]")[0]
    elif text.count(":") == 1:
        text = text.partition(":")[0]
    try:
        address = ip_address(text)
    except ValueError:
        return None
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address
