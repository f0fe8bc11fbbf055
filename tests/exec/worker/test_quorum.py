"""Three workers meet a peer quorum, with scripts that use only documented interfaces."""

from contextlib import ExitStack

from tests.support import wait_until, write_files
from tests.support.hub_commands import REVIEWED
from tests.support.hubs import start_hub_thread
from tests.support.workers import read_stored_run, start_worker_thread

COORDINATOR_SCRIPT = """
import json, os, subprocess

def run_kxm(*arguments):
    result = subprocess.run(["kxm", *arguments], stdout=subprocess.PIPE, check=True)
    return json.loads(result.stdout)

run_id, stage_id = os.environ["KXM_RUN_ID"], os.environ["KXM_STEP"]
context = {"runId": run_id, "stageId": stage_id, "requirementKey": "review"}
context["attempt"] = int(os.environ["KXM_ATTEMPT"])
options = ["--content", "Is it valid?", "--workflow-context", json.dumps(context)]
responses = run_kxm("peer", "fanout", "--targets", "alpha", "beta", *options)["responses"]
refs = {"review": {"messageIds": [response["messageId"] for response in responses]}}
summary = "\\n".join(f"- {response['reply']}" for response in responses)
options = ["--evidence-refs", json.dumps(refs)]
run_kxm("workflow", "checkpoint", run_id, stage_id, "passed", summary, *options)
"""
HARNESSES = {
    "lead": {"argv": ["python3", "lead.py"]},
    "peer": {"argv": ["sh", "-c", 'echo "$KXM_AGENT on $KXM_STEP $KXM_ATTEMPT"']},
}


def test_coordinator_passes_stage_with_two_peer_replies(working_directory):
    harnesses = {"schema": "kxm.harnesses.v1", "harnesses": HARNESSES}
    write_files(
        working_directory, {".kxm/harnesses.yaml": harnesses, "lead.py": COORDINATOR_SCRIPT}
    )
    with start_hub_thread(working_directory, [REVIEWED]) as hub, ExitStack() as workers:
        for name, harness in ("alpha", "peer"), ("beta", "peer"), ("coordinator", "lead"):
            log = workers.enter_context(
                start_worker_thread(hub.url, working_directory, harness, name)
            )
        run_id = hub.start_run(definition="reviewed")
        wait_until(lambda: len(log) > 1)
    run, _ = read_stored_run(hub, run_id)
    assert run["status"] == "completed", log
    [stage] = run["stages"]
    assert stage["summary"] == "- alpha on review 1\n- beta on review 1"
    assert {reply["producerName"] for reply in stage["verifiedEvidence"]["review"]} == {
        "alpha",
        "beta",
    }
