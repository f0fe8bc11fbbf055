import pytest

from kxm_compile.machine.degradation import classify_degradation


@pytest.mark.parametrize(
    ("requested_attempt", "degraded_attempts", "expected"),
    [
        (None, [], "new"),
        (2, [1], "new"),
        (None, [1, 2], "duplicate"),
        (2, [2], "duplicate"),
        (1, [1, 2], "attempt_mismatch"),
        (3, [], "attempt_mismatch"),
        (None, [1], "ambiguous"),
    ],
)
def test_request_during_attempt_2(requested_attempt, degraded_attempts, expected):
    assert classify_degradation(requested_attempt, 2, degraded_attempts) == expected
