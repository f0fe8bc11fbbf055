"""Run lists report truncation, and a prefix of a run id selects the run."""

import json

from tests.support import build_stage, run_kxm


def test_list_includes_every_unfinished_run_and_reports_truncation(start_hub_with_run):
    hub, agent, waiting_id = start_hub_with_run()
    agent.post_wait(waiting_id, "work")
    for _ in range(202):
        agent.post_checkpoint(hub.start_run(), "work")
    output = run_kxm("workflow", "list", cwd=hub.directory).stdout
    assert waiting_id in output and "2 older finished run(s) not shown" in output
    result = json.loads(
        run_kxm("workflow", "list", "--limit", 1, "--json", cwd=hub.directory).stdout
    )
    assert [run["status"] for run in result["runs"]] == ["completed", "waiting"]
    assert (result["truncated"], result["omitted"]) == (True, 201)
    for path in ("/workflows", f"/agents/{agent.id}/inbox"):
        bodies = [agent.get(f"{path}?limit={limit}").body for limit in (1, 200, 202, 203)]
        assert [body.get("truncated") for body in bodies] == [True, True, True, None]


def test_commands_and_routes_accept_a_prefix(start_hub_with_run):
    hub, agent, run_id = start_hub_with_run(build_stage("a"), build_stage("b"))
    other_id, prefix = hub.start_run(), run_id[:20]
    for command in (
        ["workflow", "get"],
        ["workflow", "export"],
        ["graph", "--format=dot", "--run"],
    ):
        assert run_kxm(*command, prefix, cwd=hub.directory).returncode == 0
    assert agent.get_run(prefix.removeprefix("run_"))["id"] == run_id
    assert agent.post_wait(prefix, "a").status == 202
    assert hub.send_signal(prefix).status == 202
    output = run_kxm("hub", "deliveries", "--json", cwd=hub.directory).stdout
    signal_delivery = json.loads(output)["deliveries"][0]
    assert (signal_delivery["result"], signal_delivery["runId"]) == ("signalled", run_id)
    cancelled = hub.request_as_admin("POST", f"/v1/workflows/{prefix}/cancel", reason="Duplicate.")
    assert cancelled.body["run"]["id"] == run_id

    common_prefix = run_id[:6]
    assert other_id.startswith(common_prefix)
    assert agent.get(f"/workflows/{common_prefix}").error == (409, "run_ambiguous")
    result = run_kxm("workflow", "get", common_prefix, cwd=hub.directory)
    assert result.returncode == 1 and "matches several runs" in result.stderr


def test_cancelling_a_run_cancels_its_requests_to_peers(start_hub_with_run):
    hub, agent, run_id = start_hub_with_run()
    peer = hub.register_agent("peer")
    agent.send_message("peer", correlationId=run_id)
    agent.send_message("peer", f"Unrelated to {run_id}.")
    hub.request_as_admin("POST", f"/v1/workflows/{run_id}/cancel", reason="Duplicate.")
    assert [message["content"] for message in peer.get_inbox()] == [f"Unrelated to {run_id}."]
