"""`wait_until` reports a child's exit immediately, with its output."""

import subprocess
from contextlib import closing

import pytest

from tests.support import build_step, run_kxm
from tests.support.hubs import start_hub_process, start_hub_thread
from tests.support.projects import TO_TERMINAL, ScriptedProject
from tests.support.waiting import MonitoredProcess, wait_until
from tests.support.workers import start_worker_process


@pytest.fixture
def project(tmp_path):
    with closing(ScriptedProject(tmp_path)) as project:
        project.write_workflow(build_step("a", TO_TERMINAL), agent_script="hang")
        project.monitor_drivers()
        yield project


def test_unexpected_exit_reports_the_exit_code_and_output():
    with (
        MonitoredProcess(["sh", "-c", "echo $((6 * 7)); exit 5"], stdout=subprocess.PIPE),
        pytest.raises(AssertionError, match=r"(?s)a child exited.*code 5:\n42"),
    ):
        wait_until(lambda: False)


def test_timeout_reports_the_output_of_a_running_child(tmp_path):
    command = ["sh", "-c", "echo $((6 * 7)); touch started; cat"]
    with MonitoredProcess(command, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE):
        wait_until((tmp_path / "started").exists)
        with pytest.raises(AssertionError, match=r"(?s)not met within 0 s.*is running:\n42"):
            wait_until(lambda: False, timeout_seconds=0)


@pytest.mark.parametrize("method_name", ["wait", "kill"])
def test_exit_that_the_test_collected_or_caused_is_not_an_error(method_name):
    with MonitoredProcess(["true"]) as process:
        getattr(process, method_name)()
        with pytest.raises(AssertionError, match="not met within"):
            wait_until(lambda: False, timeout_seconds=0.1)


def test_driver_that_never_starts_its_agent_is_reported(project):
    project.spawn_kxm("run", "missing-workflow")
    with pytest.raises(AssertionError, match=r"(?s)a child exited.*run_workflow_unknown"):
        project.wait_for_grandchild("a", "writer")


def test_hub_that_stops_is_reported(tmp_path):
    with start_hub_process(tmp_path):
        run_kxm("hub", "stop", cwd=tmp_path)
        with pytest.raises(AssertionError, match=r"(?s)a child exited.*hub start` exited"):
            wait_until(lambda: False)


def test_worker_that_cannot_start_is_reported(tmp_path):
    with (
        start_hub_thread(tmp_path) as hub,
        pytest.raises(AssertionError, match=r"(?s)a child exited.*harness_unknown"),
        start_worker_process(hub.url, tmp_path, "--harness", "missing"),
    ):
        pass
