"""End-to-end runs over HTTP: the reference definitions, and agreement with the simulator."""

import json
import tempfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kxm_compile import simulate
from kxm_compile.machine.trace import format_trace
from kxm_exec.queries import hub_runs
from tests.support import build_hub_definition, build_stage, lower_definition
from tests.support.hubs import SIGNAL_SECRET, START_SECRET, start_hub_thread

PAYLOAD = {"event": "jira:issue_updated", "issue": {"fields": {"status": {"name": "In Progress"}}}}
STATUSES = ("passed", "warning", "failed")


@pytest.mark.parametrize(
    "name", ["fix", "jira-development", "provenance-workflow", "reference-example"]
)
def test_reference_definition_runs_to_completion(corpus, tmp_path, name):
    [definition] = json.loads((corpus / "hub" / f"{name}.json").read_bytes())
    policies = {stage["id"]: stage.get("evidencePolicies", {}) for stage in definition["stages"]}
    peer_names = set()
    for stage_policies in policies.values():
        for policy in stage_policies.values():
            peer_names.update(policy["eligibleAgents"])
    with start_hub_thread(tmp_path, [definition]) as hub:
        agent = hub.register_agent(project=definition["project"])
        peers = {name: hub.register_agent(name, definition["project"]) for name in peer_names}
        run_id = hub.start_run(PAYLOAD, definition=definition["id"])
        for stage in definition["stages"]:
            evidence_refs = {key: {"messageIds": []} for key in policies[stage["id"]]}
            for key, policy in policies[stage["id"]].items():
                context = {
                    "runId": run_id,
                    "stageId": stage["id"],
                    "requirementKey": key,
                    "attempt": 1,
                }
                for peer in policy["eligibleAgents"]:
                    message_id = agent.send_message(peer, workflowContext=context).body["message"][
                        "id"
                    ]
                    peers[peer].send_reply(message_id)
                    evidence_refs[key]["messageIds"].append(message_id)
            evidence = dict.fromkeys(stage["requiredEvidence"], "value")
            if "github.check:ci" in evidence:
                agent.post_wait(run_id, stage["id"])
                secret = SIGNAL_SECRET if "signalSecretEnv" in definition else START_SECRET
                hub.send_signal(
                    run_id, definition=definition["id"], evidence=evidence, secret=secret
                )
            else:
                agent.post_checkpoint(
                    run_id, stage["id"], evidence=evidence, evidenceRefs=evidence_refs
                )
        finished_run = agent.get_run(run_id)
    assert finished_run["status"] == "completed"
    assert {(stage["status"], stage["attempts"]) for stage in finished_run["stages"]} == {
        ("passed", 1)
    }


@st.composite
def draw_definition(draw):
    stage_count, budget = draw(st.integers(1, 4)), st.integers(1, 3)
    stages = []
    for index in range(stage_count):
        target = st.sampled_from(
            [
                *(f"s{target_index}" for target_index in range(min(index + 2, stage_count))),
                "$terminal",
            ]
        )
        edge = st.fixed_dictionaries({"target": target}, optional={"maxTransitions": budget})
        edges = st.dictionaries(st.sampled_from([*STATUSES, "custom"]), edge)
        limits = dict.fromkeys(("maxTransitions", "autoResumeLimit"), budget)
        fields = st.fixed_dictionaries(
            {"on": edges, "maxAttempts": st.integers(1, 5)}, optional=limits
        )
        stages.append(build_stage(f"s{index}", **draw(fields)))
    budget = draw(st.integers(1, 8))
    return build_hub_definition(*stages, maxTransitions=budget, signalSecretEnv="SIGNAL_SECRET")


@settings(max_examples=80)
@given(draw_definition(), st.randoms(use_true_random=False))
def test_hub_and_the_simulator_agree(definition, rng):
    with (
        tempfile.TemporaryDirectory() as directory,
        start_hub_thread(directory, [definition]) as hub,
    ):
        agent, run_id = hub.register_agent(), hub.start_run()
        trace, path = [], []
        run = agent.get_run(run_id)
        while step := run.get("currentStage"):
            status = trace_result = rng.choice([*STATUSES, "passed"])
            if run["status"] == "waiting":
                reply = hub.send_signal(run_id, "audit_escalation", status)
            elif "custom" in run["stages"][int(step[1])].get("on", {}) and rng.random() < 0.5:
                trace_result = "passed/custom" if status == "passed" else "custom"
                reply = agent.post_checkpoint(run_id, step, status, outcome="custom")
            elif rng.random() < 0.3:
                agent.post_wait(run_id, step)
                reply = hub.send_signal(run_id, status=status)
            else:
                reply = agent.post_checkpoint(run_id, step, status)
            assert reply.status < 300, reply
            trace.append(f"{step}:{trace_result}")
            path.append(step)
            run = agent.get_run(run_id)
        workflow, trace_entries, state = hub_runs.get_path_taken(run_id, hub.directory / ".kxm")
    simulated = simulate(lower_definition(definition), " ".join(trace))
    assert (simulated.status, simulated.reason) == (run["status"], run.get("reason", ""))
    assert (simulated.path, simulated.unused) == (path, ())
    assert list(simulated.state.attempt_counts) == [stage["attempts"] for stage in run["stages"]]
    assert sum(simulated.state.edge_counts) == len(run.get("transitions", ()))
    assert simulate(workflow, format_trace(trace_entries)).state == state == simulated.state
