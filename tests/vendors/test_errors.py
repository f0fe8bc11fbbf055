"""`kxm run` with the real programs, when the provider fails."""

import pytest

from tests.support.projects import get_status_and_reason
from tests.vendors.responses import Disconnect, Hang, HttpError, build_reply

BLOCKED = ("blocked_uncertain", "harness_failed")
HTTP_CLASSES = [
    "rate_limit",
    "provider_unavailable",
    "context_overflow",
    "quota",
    "authentication",
    "unknown",
]
STEP_TIMEOUT_MS = 10_000
"""Several times what a program needs to start and to send its first request."""


@pytest.mark.parametrize("failure_class", [*HTTP_CLASSES, "transport"])
def test_error_is_classified(project, model_server, record, failure_class):
    response = Disconnect() if failure_class == "transport" else HttpError(failure_class)
    model_server.set_script(response)
    project.write_workflow()
    finished = project.run_workflow()
    assert get_status_and_reason(finished.run) == BLOCKED, finished.output
    assert finished.calls[0].error_class == failure_class, finished.output
    record(failure_class, finished)


def test_program_recovers_from_mid_stream_failure(project, model_server, record):
    model_server.set_script(Disconnect(), build_reply())
    project.write_workflow()
    finished = project.run_workflow()
    assert finished.run.status == "completed", finished.output
    assert [call.error_class for call in finished.calls] == [None]
    record("recovery", finished)


def test_silent_provider_times_out_the_step(project, model_server):
    model_server.set_script(Hang())
    project.write_workflow(timeoutMs=3000)
    finished = project.run_workflow()
    assert finished.run.status == "failed", finished.output
    assert finished.run.history.attempts[0].result.unhandled_reason == "step_timeout"


def test_timeout_during_retries_is_a_provider_failure(project, model_server, record):
    model_server.set_script(HttpError("provider_unavailable"), Hang())
    project.write_workflow(timeoutMs=STEP_TIMEOUT_MS)
    finished = project.run_workflow()
    assert get_status_and_reason(finished.run) == BLOCKED, finished.output
    assert finished.calls[0].error_class == "provider_unavailable"
    assert finished.read_log("actions").startswith("retry 1/1 after ")
    record("retrying", finished)
