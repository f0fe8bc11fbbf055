"""A GitHub delivery starts its run even if the definition's agents have never registered."""

import pytest

from tests.support import build_hub_definition, build_stage
from tests.support.hubs import PROJECT_TOKEN, build_bearer_header, start_hub_thread

UNAVAILABLE = (409, "workflow_target_unavailable")


def build_review_stage(*peer_names):
    policy = {"kind": "peer-reply", "minProducers": 1, "eligibleAgents": peer_names}
    return build_stage("work", requiredEvidence=["review"], evidencePolicies={"review": policy})


def test_prompts_wait_for_the_first_registration_across_a_restart(start_hub):
    hub = start_hub(source="github")
    run_ids = [hub.start_run({"task": index}) for index in range(2)]
    hub = start_hub(source="github")
    coordinator = hub.register_agent("Coordinator")
    assert [prompt["workflowRunId"] for prompt in coordinator.get_inbox()] == run_ids
    assert coordinator.post_checkpoint(run_ids[0], "work").body["completed"]


def test_unregistered_peer_can_produce_evidence_after_it_registers(start_hub):
    hub = start_hub(build_review_stage("alpha"), source="github")
    run_id = hub.start_run()
    coordinator, peer = hub.register_agent(), hub.register_agent("alpha")
    context = {"runId": run_id, "stageId": "work", "requirementKey": "review", "attempt": 1}
    message_id = coordinator.send_message("alpha", workflowContext=context).body["message"]["id"]
    peer.send_reply(message_id)
    evidence_refs = {"review": {"messageIds": [message_id]}}
    assert coordinator.post_checkpoint(run_id, "work", evidenceRefs=evidence_refs).body["completed"]


@pytest.mark.parametrize("source", ["generic", "jira"])
def test_reserved_name_is_not_a_registered_agent(tmp_path, source):
    definitions = [
        build_hub_definition(build_stage("work"), source="github"),
        build_hub_definition(build_stage("work"), id="other", source=source),
    ]
    with start_hub_thread(tmp_path, definitions) as hub:
        hub.start_run()
        assert hub.deliver_webhook(definition="other").error == UNAVAILABLE
        peer = hub.register_agent("alpha")
        assert peer.send_message("coordinator", allowOffline=True).status == 404
        assert len(peer.get("/agents?includeOffline=true").body["agents"]) == 1
        reserved_id = hub.server.hub.store.agents.get_agent_by_name("product", "coordinator").id
        assert hub.request("GET", "/v1/agents", None, {"x-kxm-agent-id": reserved_id}).status == 401
        body = {"name": "coordinator", "project": "product"}
        reply = hub.request("POST", "/v1/agents/register", body, build_bearer_header(PROJECT_TOKEN))
        assert (reply.status, reply.body["resumed"]) == (201, False)


def test_unknown_agent_id_rejects_the_start_and_reserves_nothing(start_hub):
    hub = start_hub(build_review_stage("agt_" + "0" * 32), source="github")
    assert hub.deliver_webhook().error == UNAVAILABLE
    assert hub.server.hub.store.agents.get_agent_by_name("product", "coordinator") is None
