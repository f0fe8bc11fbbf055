from tests.support import build_step
from tests.support.fake_agents import RECORDINGS_DIRECTORY
from tests.support.projects import TO_TERMINAL, build_harnesses, get_status_and_reason

RECORDINGS = RECORDINGS_DIRECTORY / "claude"


def test_timeout_during_provider_retries_blocks_and_uses_no_attempt(project):
    script = f"""
        if is_first_call; then cat '{RECORDINGS}/retrying.jsonl'; hang; fi
        cat '{RECORDINGS}/read.jsonl'
    """
    run = project.run_workflow(
        build_step("work", TO_TERMINAL, timeoutMs=2000),
        agent_script=script,
        files={
            ".kxm/harnesses.yaml": build_harnesses(output="claude"),
            ".kxm/runtime.yaml": {"schema": "kxm.runtime.v1", "retry": {"maxRetries": 0}},
        },
    )
    assert get_status_and_reason(run) == ("blocked_uncertain", "harness_failed")
    assert "while retrying: 500 server_error" in run.history.current_status.detail
    project.run_json("runs", "drive", run.id, "--recover", "retry", "--wait")
    assert project.open_run().status == "completed"
    assert project.calls == ["work.1.writer"] * 2
