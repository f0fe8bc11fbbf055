"""Workers in separate processes, each with its own clone and state directory."""

import os
import signal
import subprocess
from collections import Counter
from contextlib import ExitStack, closing, suppress

import pytest

from kxm_compile import KxmError
from kxm_exec.runtime import Runtime
from tests.support import COMPLETED, FAILED, build_step, run_kxm, wait_until
from tests.support.clusters import TemporalProject, start_worker_process
from tests.support.projects import (
    TO_TERMINAL,
    WRITE_ACCESS,
    build_back_edge,
    build_panel,
    list_outcomes,
)
from tests.support.servers import TemporalServer

RUN_COUNT = 30
HEARTBEAT_TIMEOUT_MS = 10_000


@pytest.fixture
def server(private_environment, tmp_path_factory, monkeypatch):
    with TemporalServer(tmp_path_factory.mktemp("temporal")) as server:
        server.set_variables(monkeypatch)
        yield server


@pytest.fixture
def project(server, tmp_path):
    with closing(TemporalProject(tmp_path, heartbeatTimeoutMs=HEARTBEAT_TIMEOUT_MS)) as project:
        yield project


@pytest.fixture
def start_worker(project):
    with ExitStack() as workers:
        yield lambda *arguments: workers.enter_context(start_worker_process(project, *arguments))


def read_remote(project, *arguments):
    command = ["git", "--git-dir", project.remote_path, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def answer_run(run, recovered_calls):
    """Approve or recover `run` as its user would. Returns whether it has ended."""
    with suppress(KxmError):  # The server may still be starting.
        run.refresh()
        attempt = run.history.current_attempt
        target = {"step": attempt.step, "attempt": attempt.number}
        if run.status == "waiting":
            run.decide(**target)
        elif run.status == "blocked_uncertain":
            assert run.reason == "interrupted"
            recovered_calls.add(
                (f"{run.id} {attempt.step}.{attempt.number}", run.history.updated_at)
            )
            run.detach(recover="retry", **target)
    return run.history.has_ended


def test_runs_survive_a_killed_worker_and_a_server_restart(project, server, start_worker):
    log_call = 'echo "$KXM_RUN_ID $KXM_STEP.$KXM_ATTEMPT" >> "$OUT/log"'
    project.write_workflow(
        build_step("write", {"passed": "check"}, repositories=WRITE_ACCESS, maxAttempts=2),
        build_step(
            "check",
            {"passed": "review", "implementation-failure": build_back_edge("write")},
            "gate",
            maxAttempts=2,
        ),
        build_step("review", TO_TERMINAL, "approval"),
        agent_script=f"""
            {log_call}
            echo "$KXM_RUN_ID $KXM_ATTEMPT" >> work.txt
            if [ $KXM_ATTEMPT = 2 ] && mkdir "$OUT/hung" 2> /dev/null; then
                printf $WORKER > "$OUT/hung/worker"
                hang
            fi
            print_outcome passed
        """,
        gate_script=f'{log_call}; grep -q " 2$" work.txt',
    )
    workers = {name: start_worker(name) for name in ("first", "second", "third")}
    runs = [project.start_run() for _ in range(RUN_COUNT)]
    for run in runs:
        run.detach()
    project.wait_for_grandchild("write", "writer")
    workers[(project.output_directory / "hung/worker").read_text()].kill()
    recovered_calls = set()
    wait_until(lambda: sum(answer_run(run, recovered_calls) for run in runs[:3]))
    server.kill()
    server.start()
    wait_until(lambda: all([answer_run(run, recovered_calls) for run in runs]), 300)  # noqa: C419

    recovery_counts = Counter(call for call, _ in recovered_calls)
    assert recovery_counts
    call_counts = Counter((project.output_directory / "log").read_text().splitlines())
    assert len(call_counts) == RUN_COUNT * 4
    assert all(count <= 1 + recovery_counts[call] for call, count in call_counts.items())
    for run in runs:
        assert list_outcomes(run) == [
            *("write:passed", "check:implementation-failure"),
            *("write:passed", "check:passed", "review:passed"),
        ]
        assert wait_until(lambda run=run: run.journal.cluster.connection.await_result(run.id, 5))
        content = read_remote(project, "show", f"{run.workspace.branch}:work.txt")
        assert content == f"{run.id} 1\n{run.id} 2\n"


def test_superseded_attempt_cannot_overwrite_its_successor(project, start_worker):
    project.write_workflow(
        build_step("write", {"passed": "review"}, repositories=WRITE_ACCESS),
        build_step("review", {"passed": COMPLETED, "failed": FAILED}, "approval"),
        agent_script="""
            if [ $WORKER = first ]; then spawn_grandchild; wait_for_marker resume; fi
            echo $WORKER > work.txt
            print_outcome passed
        """,
    )
    # With its only slot taken, it has no open poll for the retry's activity.
    first_worker = start_worker("first", "--concurrency", "1")
    run = project.start_run()
    run.detach()
    project.wait_for_grandchild("write", "writer")
    first_worker.send_signal(signal.SIGSTOP)
    start_worker("second")
    assert (run.drive(), run.reason) == ("blocked_uncertain", "interrupted")
    assert run.drive(recover="retry") == "waiting"
    assert "+second" in run.diff()

    project.create_marker("resume")
    first_worker.send_signal(signal.SIGCONT)
    first_worker.terminate()
    assert first_worker.wait() == 0  # It has pushed and reported all that it had.
    run.decide()
    assert run.drive() == "completed"
    assert len(run.history.attempts[0].calls) == 1
    assert read_remote(project, "show", f"{run.workspace.branch}:work.txt") == "second\n"


def test_lost_worker_loses_only_its_own_member_of_a_panel(project, start_worker):
    project.write_workflow(
        build_panel("review", TO_TERMINAL, agents=("alpha", "beta")),
        agent_script="""
            if [ $KXM_AGENT = alpha ]; then spawn_grandchild; wait_for_marker resume
            elif is_first_call; then printf $WORKER > "$OUT/worker"; hang
            fi
            print_outcome passed
        """,
    )
    workers = {name: start_worker(name, "--concurrency", "1") for name in ("first", "second")}
    run = project.start_run()
    run.detach()
    project.wait_for_grandchild("review", "alpha")
    project.wait_for_grandchild("review", "beta")
    workers[(project.output_directory / "worker").read_text()].kill()
    project.create_marker("resume")
    assert run.drive() == "completed"
    assert Counter(project.calls) == {"review.1.alpha": 1, "review.1.beta": 2}
    assert "`beta` in `review` was interrupted" in run.history.notes[-1]


def test_another_machine_answers_a_run_and_reads_it_without_temporal(project, server, start_worker):
    project.write_workflow(
        build_step("write", {"passed": "review"}, repositories=WRITE_ACCESS),
        build_step("review", TO_TERMINAL, "approval"),
        agent_script="echo done > work.txt; print_outcome passed",
    )
    worker = start_worker("worker")
    project.run_json("run", "--name", "fix", "default", "Fix it.", exit_code=3)
    root, variables = project.create_clone("reviewer")
    assert "waiting" in run_kxm("runs", "list", cwd=root, env=variables).stdout
    refusal = run_kxm("runs", "approve", "fix", "--outcome", "maybe", cwd=root, env=variables)
    assert "declares no outcome `maybe`" in refusal.stderr
    assert run_kxm("runs", "approve", "fix", cwd=root, env=variables).returncode == 0
    run = Runtime(project.root).open("fix")
    assert run.journal.cluster.connection.await_result(run.id, 120)

    worker.terminate()
    worker.wait()
    server.kill()
    root, variables = project.create_clone("latecomer")
    for command in (["diff", "fix"], ["logs", "fix"], ["stats"], ["list"]):
        expected = project.run_kxm("runs", *command, "--json")
        actual = run_kxm("runs", *command, "--json", cwd=root, env=variables)
        assert (actual.returncode, actual.stderr) == (0, "")
        assert actual.stdout.replace(str(root), str(project.root)) == expected.stdout
    assert run_kxm("runs", "apply", "fix", cwd=root, env=variables).returncode == 0
    assert (root / "work.txt").read_text() == "done\n"
    assert not os.path.lexists(project.root / "work.txt")
