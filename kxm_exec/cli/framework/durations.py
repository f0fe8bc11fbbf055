"""Parses options whose value is a duration."""

import re

import click

_UNIT_MS = {"s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000, "w": 604_800_000}


def parse_duration(
    _context: click.Context, _option: click.Parameter, text: str | None
) -> int | None:
    """Return `text` in milliseconds, as an option's callback. Raises `BadParameter`."""
    if text is None:
        return None
    if not re.fullmatch(r"([0-9]{1,6}[smhdw])+", text):
        raise click.BadParameter(f"`{text}` is not a duration such as 90s, 30m, 1h30m or 7d")
    return sum(int(count) * _UNIT_MS[unit] for count, unit in re.findall(r"(\d+)(\D)", text))
