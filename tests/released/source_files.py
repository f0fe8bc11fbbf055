"""The project and the hub definitions from which `write_fixtures` produces the stored state."""

COMPLETED = {"target": "$terminal", "terminalStatus": "completed"}
FAILED = {"target": "$terminal", "terminalStatus": "failed"}

# FIXTURE_FAULT is `<step>.<agent>:<behavior>`. The tests leave it unset.
AGENT_SCRIPT = """\
cat > /dev/null
echo "$KXM_STEP.$KXM_AGENT" >> "$FIXTURE_ROOT/calls.log"
echo "diagnostics of $KXM_STEP" >&2
reply() { echo '{"outcome": "'$1'", "summary": "Résumé of '$KXM_STEP'", "cost": 0.25'"$2}"; exit; }
case ${FIXTURE_FAULT#"$KXM_STEP.$KXM_AGENT:"} in
  hang) echo $$ > "$FIXTURE_ROOT/agent.pid"; exec sleep 600;;
  crash) exit 7;;
  skip) reply passed;;
esac
case $KXM_STEP.$KXM_AGENT in
  plan.*) reply passed ', "evidence": {"plan": "plan.md"}';;
  reproduce.*) reply passed ', "evidence": {"reproduction": ["first case", "second case"]}';;
  code.*) echo "$KXM_ATTEMPT" > "$KXM_RUN_ID.txt"; reply passed;;
  review.critic-c) reply failed;;
  *) reply passed;;
esac
"""
GATE_SCRIPT = """\
echo "$KXM_STEP" >> "$FIXTURE_ROOT/calls.log"
echo "report=3 tests" > "$KXM_EVIDENCE"
echo "ran 3 tests"
[ "$FIXTURE_FAULT" != verify:fail ]
"""
WORKER_SCRIPT = """\
cat > "$FIXTURE_ROOT/worker.prompt"
echo "$KXM_AGENT_NAME $*" >> "$FIXTURE_ROOT/calls.log"
if [ -z "$KXM_RUN_ID" ]; then
  until [ -z "$FIXTURE_FAULT" ] || [ -e "$FIXTURE_ROOT/$KXM_AGENT_NAME.continue" ]; do
    sleep 0.02
  done
elif [ "$KXM_STEP" = checks ]; then
  kxm workflow wait "$KXM_RUN_ID" checks ci "Waiting for CI." > /dev/null
else
  kxm workflow checkpoint "$KXM_RUN_ID" report passed "Reported." > /dev/null
fi
echo "Reply of $KXM_AGENT_NAME."
"""

PLAN_STEP = {
    "id": "plan",
    "kind": "agent",
    "agent": "writer",
    "maxAttempts": 2,
    "requiredEvidence": [{"key": "plan", "kind": "artifact"}],
    "on": {"passed": "sign-off"},
}
SHIP_WORKFLOW = {
    "schema": "kxm.workflow.v1",
    "description": "Plan, approve, implement and wait for CI.",
    "limits": {"maxTransitions": 20, "maxModelCost": 50},
    "planHash": {"stageId": "plan", "evidenceKey": "plan"},
    "requirePlanHash": ["code"],
    "steps": [
        PLAN_STEP,
        {
            "id": "sign-off",
            "kind": "approval",
            "instructions": "Read plan.md.",
            "maxAttempts": 2,
            "timeoutMs": 86_400_000,
            "on": {"passed": "code", "rejected": {"target": "plan", "maxTransitions": 1}},
        },
        {
            "id": "code",
            "kind": "agent",
            "agent": "writer",
            "maxAttempts": 2,
            "repositories": {"control": "write"},
            "on": {"passed": "verify", "failed": FAILED},
        },
        {
            "id": "verify",
            "kind": "gate",
            "gate": "test",
            "maxAttempts": 2,
            "on": {"passed": "ci", "implementation-failure": FAILED},
        },
        {
            "id": "ci",
            "kind": "wait",
            "signal": "ci",
            "maxAttempts": 2,
            "timeoutMs": 86_400_000,
            "requiredEvidence": [{"key": "build", "kind": "receipt"}],
            "on": {"passed": COMPLETED, "failed": {"target": "code", "maxTransitions": 1}},
        },
    ],
}
CRITICS = ["critic-a", "critic-b", "critic-c"]
REVIEW_POLICY = {
    "minimumProducers": 3,
    "eligibleAgents": CRITICS,
    "acceptedStatuses": ["passed"],
    "degradation": {"minimumProducers": 2},
}
PANEL_WORKFLOW = {
    "schema": "kxm.workflow.v1",
    "reproOracle": {"stageId": "reproduce", "evidenceKey": "reproduction"},
    "steps": [
        {
            "id": "reproduce",
            "kind": "agent",
            "agent": "writer",
            "requiredEvidence": [{"key": "reproduction", "kind": "artifact"}],
            "on": {"passed": "review"},
        },
        {
            "id": "review",
            "kind": "moa",
            "agent": "critic-a",
            "assignments": {"allowedAgents": CRITICS, "minimum": 2, "target": 3, "maxParallel": 1},
            "join": {"strategy": "all-settled", "minimumPassed": 3},
            "requiredEvidence": [
                {"key": "reviews", "kind": "assignment-result", "producerPolicy": REVIEW_POLICY}
            ],
            "on": {"passed": "code", "quorum-not-met": FAILED},
        },
        {
            "id": "code",
            "kind": "agent",
            "agent": "writer",
            "repositories": {"control": "write"},
            "on": {"passed": COMPLETED, "failed": FAILED},
        },
    ],
}
AGENT = {
    "schema": "kxm.agent.v1",
    "purpose": "Runs a script.",
    "role": "writer",
    "defaultRepositoryAccess": "write",
}

HUB_SETTINGS = {
    "project": "product",
    "secretEnv": "START_SECRET",
    "signalSecretEnv": "SIGNAL_SECRET",
    "promptTemplate": "Resolve {{task}}.",
}
CHECKS_STAGE = {"id": "checks", "instructions": "Wait for CI.", "requiredEvidence": ["build"]}
REPORT_STAGE = {"id": "report", "instructions": "Report the result.", "area": "documentation"}
PEER_POLICY = {
    "kind": "peer-reply",
    "minProducers": 2,
    "eligibleAgents": ["critic-a", "critic-b"],
    "degradation": {"minProducers": 1},
}
HUB_FLOW = HUB_SETTINGS | {
    "id": "flow",
    "target": "coordinator",
    "maxTransitions": 10,
    "planHash": {"stageId": "plan", "evidenceKey": "plan"},
    "requirePlanHash": ["review"],
    "reproOracle": {"stageId": "plan", "evidenceKey": "reproduction"},
    "stages": [
        {"id": "plan", "instructions": "Plan.", "requiredEvidence": ["plan", "reproduction"]},
        {
            "id": "review",
            "instructions": "Ask the critics.",
            "requiredEvidence": ["review"],
            "evidencePolicies": {"review": PEER_POLICY},
            "on": {"passed": "checks", "failed": {"target": "plan", "maxTransitions": 1}},
        },
        CHECKS_STAGE,
        REPORT_STAGE,
    ],
}
WORKER_FLOWS = [
    HUB_SETTINGS | {"id": name, "target": name, "stages": [CHECKS_STAGE, REPORT_STAGE]}
    for name in ("shared", "isolated")
]
WORKER_HARNESS = {
    "argv": ["sh", "worker.sh"],
    "conversation": {
        "start": ["start", "{conversation}"],
        "resume": ["resume", "{conversation}"],
        "none": ["none"],
    },
}

# Text is written as it is, and other values as JSON, which is also YAML.
SOURCE_FILES = {
    "project/agent.sh": AGENT_SCRIPT,
    "project/gate.sh": GATE_SCRIPT,
    "project/plan.md": "Add a health check.\n",
    "project/.kxm/project.yaml": {
        "schema": "kxm.project.v1",
        "id": "prj_released_fixture",
        "name": "Released fixture",
        "repositories": [{"id": "control", "role": "control"}],
    },
    "project/.kxm/repo/repo.yaml": {
        "schema": "kxm.repository.v1",
        "projectId": "prj_released_fixture",
        "repositoryId": "control",
    },
    "project/.kxm/gates.yaml": {
        "schema": "kxm.gate-registry.v1",
        "gates": {"test": {"kind": "command", "argv": ["sh", "gate.sh"], "timeoutMs": 600_000}},
    },
    "project/.kxm/harnesses.yaml": {
        "schema": "kxm.harnesses.v1",
        "harnesses": {"script": {"argv": ["sh", "agent.sh"]}},
    },
    "project/.kxm/models/script.yaml": {
        "schema": "kxm.model.v2",
        "harness": "script",
        "model": "script",
        "vendor": "local",
        "status": "admitted",
        "permissions": ["edit"],
    },
    "project/.kxm/roles/writer.yaml": {
        "schema": "kxm.role.v2",
        "purpose": "writer",
        "permission": "edit",
        "description": "Runs a script.",
        "roster": [{"route": "script"}],
    },
    **{f"project/.kxm/agents/{name}.yaml": AGENT for name in ("coordinator", "writer", *CRITICS)},
    "project/.kxm/workflows/default.yaml": SHIP_WORKFLOW,
    "project/.kxm/workflows/panel.yaml": PANEL_WORKFLOW,
    "hub/worker.sh": WORKER_SCRIPT,
    "hub/workflows.json": [HUB_FLOW, *WORKER_FLOWS],
    "hub/.kxm/harnesses.yaml": {
        "schema": "kxm.harnesses.v1",
        "harnesses": {"script": WORKER_HARNESS},
    },
}
