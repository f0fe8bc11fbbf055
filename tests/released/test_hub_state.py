"""The release's hub store, archive, tokens and worker state open unchanged, and runs finish."""

import pytest

from tests.released.sandbox import (
    ADMIN_TOKEN,
    WORKER_ISOLATION,
    read_json,
    stop_process,
    wait_until,
)
from tests.released.views import (
    compare_with_release,
    find_differences,
    read_hub_http_views,
    read_hub_store_views,
)


def test_store_and_archive_show_the_released_data_before_and_after_a_start(sandbox):
    assert compare_with_release("hub_store.json", read_hub_store_views(sandbox)) == []
    hub = sandbox.start_hub()
    assert compare_with_release("hub_http.json", read_hub_http_views(sandbox)) == []
    stop_process(hub)
    assert compare_with_release("hub_store.json", read_hub_store_views(sandbox)) == []


def test_saved_tokens_are_accepted_after_each_restart(sandbox):
    for name in ("first", "second"):
        hub = sandbox.start_hub()
        sandbox.register_agent(name)
        sandbox.register_agent(name, project="unlisted", token=ADMIN_TOKEN)
        stop_process(hub)


def test_admin_command_finds_the_saved_token(sandbox):
    run_id = sandbox.manifest["hubRuns"]["running"]
    sandbox.start_hub()
    sandbox.run_hub_json("workflow", "cancel", run_id)
    assert sandbox.run_hub_json("workflow", "get", run_id)["run"]["reason"] == "operator_cancel"


def test_running_run_completes_with_its_stored_reply_and_degradation(sandbox):
    run_id = sandbox.manifest["hubRuns"]["running"]
    sandbox.start_hub()
    path = f"/v1/workflows/{run_id}"
    prompt_id = sandbox.send_request("GET", path, agent="coordinator")["run"]["messageId"]
    prompt = sandbox.get_message(prompt_id)["content"]
    assert "the running ticket" in prompt and "Ask the critics." in prompt
    references = {"review": {"messageIds": [sandbox.manifest["messages"]["replied"]]}}
    sandbox.pass_stage(run_id, "review", evidenceRefs=references)
    sandbox.pass_stage(run_id, "checks", evidence={"build": "17"})
    assert sandbox.pass_stage(run_id, "report")["status"] == "completed"


def test_waiting_run_ignores_a_stored_delivery_and_completes(sandbox):
    run_id = sandbox.manifest["hubRuns"]["waiting"]
    sandbox.start_hub()
    assert sandbox.signal_hub_run(run_id, "failed", "ci-1")["duplicate"] is True
    assert sandbox.signal_hub_run(run_id, "passed", "ci-2")["duplicate"] is False
    assert sandbox.pass_stage(run_id, "report")["status"] == "completed"


def test_stored_deliveries_start_no_second_run(sandbox):
    sandbox.start_hub()
    for name in ("running", "completed", "purged"):
        output = sandbox.start_hub_run(name)
        assert (output["runId"], output["duplicate"]) == (sandbox.manifest["hubRuns"][name], True)


@pytest.mark.parametrize("name", ["completed", "purged"])
def test_export_reproduces_the_released_retrospective(sandbox, name):
    run_id = sandbox.manifest["hubRuns"][name]
    path = sandbox.hub_directory / f".kxm/assets/retrospectives/{run_id}.json"
    expected = read_json(path)
    del expected["exportedAt"]
    path.unlink()
    sandbox.run_hub_json("workflow", "export", run_id)
    assert list(find_differences(expected, read_json(path))) == []


@pytest.mark.parametrize(("name", "isolation"), WORKER_ISOLATION.items())
def test_worker_resumes_its_message_and_its_conversation(sandbox, name, isolation):
    run_id, message_id = (
        sandbox.manifest["hubRuns"][name],
        sandbox.manifest["messages"][f"to-{name}"],
    )
    sandbox.start_hub()
    sandbox.relocate_worker_state(name)
    worker = sandbox.start_worker(name, "--session-isolation", isolation)
    reply = wait_until(lambda: sandbox.get_message(message_id).get("reply"), worker)
    assert reply["content"] == f"Reply of {name}."
    # `shared` had saved its reply, while `isolated` was killed before it had one.
    assert len(sandbox.read_calls()) == {"shared": 0, "isolated": 1}[name]

    sandbox.signal_hub_run(run_id, "passed", "ci-1", name)
    wait_for_completion(sandbox, run_id, worker)
    assert sandbox.read_calls()[-1] == f"{name} resume {sandbox.manifest['conversations'][name]}"


def test_worker_with_default_options_restates_the_stored_task(sandbox):
    run_id = sandbox.manifest["hubRuns"]["shared"]
    sandbox.start_hub()
    sandbox.relocate_worker_state("shared")
    worker = sandbox.start_worker("shared")
    sandbox.signal_hub_run(run_id, "passed", "ci-1", "shared")
    wait_for_completion(sandbox, run_id, worker)
    assert "the shared ticket" in (sandbox.root / "worker.prompt").read_text(encoding="utf-8")


def wait_for_completion(sandbox, run_id, worker):
    def is_completed():
        return sandbox.run_hub_json("workflow", "get", run_id)["run"]["status"] == "completed"

    wait_until(is_completed, worker)
