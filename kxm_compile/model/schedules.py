"""Computes the occurrences of a cron schedule."""

from __future__ import annotations

import re
from datetime import datetime
from functools import cache, lru_cache
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from croniter import croniter

from kxm_compile.model.workflow import Schedule

_CRON_FIELD_SIZES = (60, 24, 31, 12, 7)
_SINGLE_VALUE_RANGE = re.compile(r"\b0*(\w+)-0*\1\b(?:/\d+)?", re.IGNORECASE)
_STEP = re.compile(r"/([0-9]+)")


@cache
def get_time_zones() -> frozenset[str]:
    """Return the IANA time zone names. The first call reads the whole time zone database."""
    return frozenset(available_timezones() | {"UTC"})


@lru_cache(maxsize=1024)
def describe_cron_error(expression: str) -> str | None:
    """Return the reason that `expression` is not a usable schedule, or None if it is one."""
    fields = expression.split()
    reason = "is not a five-field cron expression that matches a date"
    # croniter also accepts seconds, years, and `R` for a value that differs on each evaluation.
    if len(fields) != len(_CRON_FIELD_SIZES) and not expression.startswith("@"):
        return reason
    if any(field.upper().startswith("R") for field in fields):
        return reason
    for field, size in zip(fields, _CRON_FIELD_SIZES, strict=False):
        # `*/90` minutes would fire every hour.
        if any(int(step) > size for step in _STEP.findall(field)):
            return f"has a step over {size} in `{field}`, but a step restarts with its field"
    try:
        get_next_occurrence(Schedule(expression, "UTC"), 0)
    except ValueError:
        return reason
    return None


def get_next_occurrence(schedule: Schedule, after_ms: int) -> int:
    """Return the first occurrence after `after_ms`. Raises `ValueError` for an invalid `cron`."""
    start = _to_local_time(schedule, after_ms)
    occurrences = croniter(_normalize_cron(schedule.cron), start)
    occurrence = occurrences.get_next(datetime)
    while _is_repeated(schedule, occurrence):
        occurrence = occurrences.get_next(datetime)
    return int(occurrence.timestamp() * 1000)


def get_latest_occurrence(schedule: Schedule, now_ms: int) -> int:
    """Return the last occurrence at or before `now_ms`."""
    start = _to_local_time(schedule, now_ms // 1000 * 1000 + 1000)
    occurrences = croniter(_normalize_cron(schedule.cron), start)
    occurrence = occurrences.get_prev(datetime)
    while _is_repeated(schedule, occurrence):
        occurrence = occurrences.get_prev(datetime)
    return int(occurrence.timestamp() * 1000)


def build_schedule_payload(schedule: Schedule, occurrence_ms: int) -> dict[str, Any]:
    """Return the payload that the templates of a scheduled run are rendered with."""
    local_time = _to_local_time(schedule, occurrence_ms)
    return {
        "event": "schedule",
        "scheduledAt": local_time.isoformat(),
        "date": local_time.date().isoformat(),
    }


def _normalize_cron(expression: str) -> str:
    """croniter rejects no-break spaces, and reads a range such as `9-9` as every value."""
    return _SINGLE_VALUE_RANGE.sub(r"\1", " ".join(expression.split()))


def _is_repeated(schedule: Schedule, occurrence: datetime) -> bool:
    """When daylight saving time ends, only an hourly schedule fires in the repeated hour."""
    local_time = _to_local_time(schedule, int(occurrence.timestamp() * 1000))
    return bool(local_time.fold) and croniter(_normalize_cron(schedule.cron)).expanded[1] != ["*"]


def _to_local_time(schedule: Schedule, timestamp_ms: int) -> datetime:
    return datetime.fromtimestamp(timestamp_ms / 1000, ZoneInfo(schedule.time_zone))
