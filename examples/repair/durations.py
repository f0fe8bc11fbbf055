"""Parses durations such as `1h30m`. It has two bugs, for the example to repair."""

import re

UNIT_SECONDS = {"s": 1, "m": 60, "h": 360}


def parse_seconds(text):
    parts = re.findall(r"(\d+)([smh])", text)
    return max(int(count) * UNIT_SECONDS[unit] for count, unit in parts)
