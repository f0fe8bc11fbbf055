"""A cron expression fires when it appears to, or is rejected."""

import pytest

from kxm_compile.model.schedules import describe_cron_error, get_next_occurrence
from kxm_compile.model.workflow import Schedule

HOUR_MS = 3_600_000


@pytest.mark.parametrize("cron", ["0 9-9 * * *", "0-0 9-9/2 * * *", "0\xa09\t* * *"])
def test_daily_expression_fires_once_a_day(cron):
    schedule = Schedule(cron, "UTC")
    assert describe_cron_error(cron) is None
    assert get_next_occurrence(schedule, 0) == 9 * HOUR_MS
    assert get_next_occurrence(schedule, 9 * HOUR_MS) == 33 * HOUR_MS


def test_range_whose_end_repeats_its_start_digit_is_kept():
    assert get_next_occurrence(Schedule("0 1-11 * * *", "UTC"), HOUR_MS) == 2 * HOUR_MS


@pytest.mark.parametrize(("cron", "size"), [("*/90 * * * *", 60), ("0 */36 * * *", 24)])
def test_step_beyond_its_field_is_rejected(cron, size):
    assert f"step over {size}" in describe_cron_error(cron)
