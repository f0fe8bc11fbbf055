"""A FAKE coordinator that calls no model. It does no work, and its evidence is placeholder text.

A worker starts it once per prompt. It runs the same `kxm workflow` commands as a real coordinator,
and its standard output is its reply.
"""

import json
import os
import subprocess
import sys

SIGNAL_KEY = "github-pr-42-checks"


def run_workflow_command(*arguments: str) -> dict:
    command = ["kxm", "workflow", *arguments, "--json"]
    result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)
    if not result["ok"]:
        sys.exit(result["detail"])
    return result


if not (run_id := os.environ["KXM_RUN_ID"]):
    print("I am a script, and can only coordinate runs.")
    sys.exit()
run = run_workflow_command("get", run_id)["run"]
while run["status"] == "running":
    stage = next(stage for stage in run["stages"] if stage["id"] == run["currentStage"])
    stage_arguments = (run_id, stage["id"])
    if stage["id"] == "checks":
        run = run_workflow_command("wait", *stage_arguments, SIGNAL_KEY, "CI on pull request 42")[
            "run"
        ]
        continue
    if stage["id"] == "report":
        lesson = "Run the whole suite before the first push."
        options = "--stage-id", "checks", "--evidence", "PR 42"
        run_workflow_command("record", run_id, "lesson", lesson, *options)
    evidence = json.dumps(dict.fromkeys(stage["requiredEvidence"], "placeholder from the script"))
    summary = f"Scripted: {stage['label'].lower()}."
    arguments = *stage_arguments, "passed", summary, "--evidence", evidence
    run = run_workflow_command("checkpoint", *arguments)["run"]
print(f"The run is {run['status']}.")
