"""The interval of a mean that rests on few runs."""

import pytest

from kxm_compile.forecast.estimates import _build_estimate


def test_one_run_gives_no_interval():
    assert _build_estimate(100, {100: 1.0}, 1).mean_interval is None


@pytest.mark.parametrize(
    ("run_count", "t_quantile"), [(2, 12.706), (3, 4.303), (4, 3.182), (10, 2.262), (1001, 1.962)]
)
def test_the_interval_follows_students_t_distribution(run_count, t_quantile):
    _, upper_bound = _build_estimate(100, {99: 0.5, 101: 0.5}, run_count).mean_interval
    assert upper_bound - 100 == pytest.approx(t_quantile / (run_count - 1) ** 0.5, rel=0.01)
