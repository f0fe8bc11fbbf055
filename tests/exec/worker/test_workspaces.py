"""Each hub run's worktree, against a real hub and real repositories."""

from pathlib import Path

import pytest

from kxm_compile.base.errors import KxmError
from kxm_exec.worker import service
from tests.support import wait_until, write_files
from tests.support.projects import run_git
from tests.support.workers import (
    SCRIPT_PRELUDE,
    create_repository,
    read_git,
    read_stored_run,
    start_worker_thread,
    wait_for_log_lines,
    wait_for_reply,
)

GIT_PRELUDE = f"""{SCRIPT_PRELUDE}
import subprocess

def run_shell(command):
    return subprocess.check_output(command, shell=True, text=True, stderr=subprocess.STDOUT)

def commit_file(name):
    run_shell(f"echo text > {{name}} && git add -A && git commit -m {{name}}")

def finish_run():
    post_checkpoint("build"); post_checkpoint("ship")
"""


@pytest.fixture
def repository(working_directory):
    return create_repository(working_directory)


def list_subjects(directory, revision):
    return read_git(directory, "log", "--format=%s", revision).split()


def wait_for_replies(hub, count):
    wait_until(lambda: len(hub.find_log_lines("message_replied")) == count)


def test_resumed_run_commits_on_its_own_branch(hub, fake_agents, repository):
    fake_agents.set_script(f"""{GIT_PRELUDE}
if turn < 3: run_shell(f"git checkout -b ticket-{{turn}}")
commit_file(f"change-{{turn}}")
run_shell("git push origin HEAD && touch draft")
post_wait("build") if turn < 3 else post_checkpoint("ship")
""")
    write_files(repository, {"README": "the user's edit", "notes": "untracked"})
    with start_worker_thread(hub.url, repository) as log:
        first_id = hub.start_run()
        wait_for_replies(hub, 1)
        hub.start_run()
        wait_for_replies(hub, 2)
        hub.send_signal(first_id)
        wait_for_log_lines(log, "removed the worktree")
    remote = repository.with_name("remote.git")
    assert list_subjects(remote, "ticket-1") == ["change-3", "change-1", "initial"]
    assert list_subjects(remote, "ticket-2") == ["change-2", "initial"]
    assert read_git(remote, "show", "ticket-1:README").strip() == "initial"
    assert read_git(repository, "status", "--short").split() == ["M", "README", "??", "notes"]
    assert read_git(repository, "branch", "--show-current").strip() == "main"
    directories = [Path(call["cwd"]) for call in fake_agents.read_calls()]
    assert [directory.exists() for directory in directories] == [False, True, False]


def test_cancelled_run_keeps_uncommitted_files_in_ref(hub, fake_agents, repository, monkeypatch):
    monkeypatch.setattr(service, "CLEANUP_INTERVAL_SECONDS", 0.05)
    command = "echo work > draft; echo report > .gitignore; echo result > report"
    fake_agents.set_script(f"{GIT_PRELUDE}\nrun_shell('{command}'); post_wait('build')")
    with start_worker_thread(hub.url, repository) as log:
        run_id = hub.start_run()
        wait_for_replies(hub, 1)
        hub.request_as_admin("POST", f"/v1/workflows/{run_id}/cancel", reason="No.")
        wait_for_log_lines(log, "removed the worktree")
    assert read_git(repository, "show", f"refs/kxm/{run_id}/final:draft").strip() == "work"
    assert read_git(repository, "show", f"refs/kxm/{run_id}/ignored:report").strip() == "result"
    assert read_git(repository, "branch", "--format=%(refname:short)").split() == ["main"]


def test_run_that_began_in_checkout_finishes_there(hub, fake_agents, repository):
    fake_agents.set_script(f"""{GIT_PRELUDE}
if turn == 1: run_shell("git checkout -b old-ticket"); commit_file("old"); post_wait("build")
elif turn == 2: run_shell("git checkout -b new-ticket"); commit_file("new"); finish_run()
else: post_checkpoint("ship")
""")
    with start_worker_thread(hub.url, repository, in_place=True):
        run_id = hub.start_run()
        wait_for_replies(hub, 1)
    # The released worker left no record in the repository.
    (repository / f".git/kxm/hub-runs/{run_id}.json").unlink()
    with start_worker_thread(hub.url, repository):
        hub.start_run()
        wait_for_replies(hub, 2)
        hub.send_signal(run_id)
        wait_for_replies(hub, 3)
    is_in_checkout = [call["cwd"] == str(repository) for call in fake_agents.read_calls()]
    assert is_in_checkout == [True, False, True]
    assert list_subjects(repository, "new-ticket") == ["new", "initial"]


def test_reviewer_sees_uncommitted_files_of_run(hub, fake_agents, repository):
    fake_agents.set_script(f"""{GIT_PRELUDE}
if os.environ["KXM_AGENT"] == "reviewer": print(open("draft").read())
else:
    run_shell("echo proposal > draft")
    post_to_hub("/messages", target="reviewer", content="Review.", correlationId=run_id)
    post_wait("build")
""")
    with (
        start_worker_thread(hub.url, repository, name="reviewer", writes=False),
        start_worker_thread(hub.url, repository),
    ):
        hub.start_run()
        wait_for_replies(hub, 2)
    [request] = hub.find_log_lines("message_sent")
    assert wait_for_reply(hub.register_agent(), request["messageId"]) == "proposal"


@pytest.mark.parametrize("has_checkpoint", [False, True])
def test_fallback_starts_from_restored_files(hub, fake_agents, repository, has_checkpoint):
    fake_agents.set_script(f"""{GIT_PRELUDE}
if turn == 1: run_shell("git checkout -b ticket && touch draft"); post_wait("build")
elif turn == 2:
    commit_file("partial")
    if {has_checkpoint}: post_to_hub(
        f"/workflows/{{run_id}}/checkpoints", stageId="ship", status="failed", summary="No."
    )
    raise SystemExit("Rate limit exceeded")
else:
    open(f"{{directory}}/status", "w").write(run_shell("git status -sb; git log --format=%s"))
    post_checkpoint("ship")
""")
    with start_worker_thread(hub.url, repository, models=("a/best", "b/next")):
        run_id = hub.start_run()
        wait_for_replies(hub, 1)
        hub.send_signal(run_id)
        wait_for_replies(hub, 2)
    status = (fake_agents.directory / "status").read_text(encoding="utf-8").split()
    expected = ["partial"] if has_checkpoint else ["??", "draft"]
    assert status == ["##", "ticket", *expected, "initial"]
    assert ("were undone" in fake_agents.read_calls()[2]["prompt"]) != has_checkpoint


def test_failed_setup_is_reported_and_retried(hub, fake_agents, repository):
    marker = fake_agents.directory / "setup-ran"
    setup = ["sh", "-c", f"test -e '{marker}' && cp .env built || ! touch '{marker}'"]
    settings = {"schema": "kxm.runtime.v1", "workspace": {"setup": setup, "copy": [".env"]}}
    write_files(repository, {".kxm/runtime.yaml": settings, ".env": "A=1"})
    fake_agents.set_script(f"{GIT_PRELUDE}\nassert open('built').read() == 'A=1'; finish_run()")
    with start_worker_thread(hub.url, repository):
        run_id = hub.start_run()
        wait_for_replies(hub, 1)
    run, [entry] = read_stored_run(hub, run_id)
    assert run["status"] == "completed"
    assert "`workspace.setup`" in entry["details"]


def test_unsupported_repository_is_rejected_at_startup(hub, fake_agents, repository):
    run_git(repository, "config", "core.sparseCheckout", "true")
    with pytest.raises(KxmError, match="--in-place"), start_worker_thread(hub.url, repository):
        pass
