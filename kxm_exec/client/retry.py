"""The retry policy for all requests to the hub and to GitHub."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import tenacity

T = TypeVar("T")


class Clock(NamedTuple):
    now: Callable[[], float] = time.time
    sleep: Callable[[float], None] = time.sleep


class Backoff(NamedTuple):
    """A delay that doubles with each consecutive failure."""

    initial_seconds: float = 0.25
    max_seconds: float = 2

    def get_delay(self, failure_count: int) -> float:
        """Return the seconds to wait after `failure_count` failures, counted from 1."""
        exponent = min(failure_count - 1, 32)  # A larger power could overflow a float.
        return min(self.initial_seconds * 2.0**exponent, self.max_seconds)


class RequestRetryPolicy(NamedTuple):
    """Retries until `timeout_seconds` have elapsed and `min_attempts` have been made."""

    is_retryable: Callable[[BaseException], bool]
    timeout_seconds: float = math.inf
    min_attempts: int = 1
    clock: Clock = Clock(time.monotonic)
    on_retry: Callable[[BaseException], None] | None = None

    def call_with_retry(self, action: Callable[[], T]) -> T:
        """Return the result of `action`, or raise the error of its last attempt.

        An error's `retry_after` replaces the backoff, and ends the retries if it is past the
        timeout.
        """
        deadline = self.clock.now() + self.timeout_seconds

        def get_delay(state: tenacity.RetryCallState) -> float:
            if retry_after := getattr(_get_error(state), "retry_after", None):
                return float(retry_after)
            return Backoff().get_delay(state.attempt_number)

        def should_stop(state: tenacity.RetryCallState) -> bool:
            exceeds_deadline = self.clock.now() + state.upcoming_sleep > deadline
            return exceeds_deadline and state.attempt_number >= self.min_attempts

        def report_retry(state: tenacity.RetryCallState) -> None:
            if self.on_retry and (error := _get_error(state)):
                self.on_retry(error)

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(self.is_retryable),
            wait=get_delay,
            stop=should_stop,
            sleep=self.clock.sleep,
            before_sleep=report_retry,
            reraise=True,
        )
        return retrying(action)


def _get_error(state: tenacity.RetryCallState) -> BaseException | None:
    return state.outcome.exception() if state.outcome else None
