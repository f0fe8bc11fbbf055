"""A hub fixture and an in-process CLI runner for tests of the hub's clients."""

import json
import re

import pytest
from click.testing import CliRunner

from kxm_exec.cli.root import kxm
from tests.support import build_hub_definition, build_stage, hubs

QUORUM = {
    "kind": "peer-reply",
    "minProducers": 2,
    "eligibleAgents": ["alpha", "beta"],
    "degradation": {"minProducers": 1},
}
FLOW = build_hub_definition(
    build_stage("build", requiredEvidence=["changed files"], area="implementation"),
    build_stage("checks", requiredEvidence=["github.check:ci"], on={"rework": "build"}),
    signalSecretEnv="SIGNAL_SECRET",
    maxTransitions=5,
)
REVIEWED = build_hub_definition(
    build_stage("review", requiredEvidence=["review"], evidencePolicies={"review": QUORUM}),
    id="reviewed",
)
FILTERED = build_hub_definition(build_stage("only"), id="filtered", event="opened")


@pytest.fixture
def hub(working_directory, monkeypatch):
    """A hub in the working directory, with the sender's `KXM_*` variables set."""
    with hubs.start_hub_thread(working_directory, [FLOW, REVIEWED, FILTERED]) as running_hub:
        monkeypatch.setenv("KXM_SERVER_URL", running_hub.url)
        monkeypatch.setenv("KXM_WORKFLOW_ID", "flow")
        monkeypatch.setenv("KXM_WORKFLOW_SECRET", hubs.START_SECRET)
        monkeypatch.setenv("KXM_WORKFLOW_SIGNAL_SECRET", hubs.SIGNAL_SECRET)
        running_hub.coordinator = running_hub.register_agent()
        yield running_hub


def start_run_at_checks(hub, *, waiting=True):
    """Start a run of `FLOW`, advance it to the `checks` stage and return its id."""
    run_id = hub.start_run()
    hub.coordinator.post_checkpoint(run_id, "build", evidence={"changed files": "a.py"})
    if waiting:
        hub.coordinator.post_wait(run_id, "checks")
    return run_id


def build_agent_environment(agent):
    """Return the credential variables that a worker passes to its harness."""
    return {"KXM_AGENT_ID": agent.id, "KXM_AGENT_KEY": agent.key}


def build_registration_environment(name):
    return {"KXM_AGENT_NAME": name, "KXM_PROJECT": "product", "KXM_AUTH_TOKEN": hubs.PROJECT_TOKEN}


def invoke_command(*arguments, **environment):
    """Run `kxm` in this process and return click's `Result`. Dict arguments are passed as JSON."""
    argv = [json.dumps(value) if isinstance(value, dict) else str(value) for value in arguments]
    return CliRunner().invoke(kxm, argv, env=environment, prog_name="kxm", catch_exceptions=False)


def invoke_json_command(*arguments, code=0, **environment):
    """Run `kxm --json`, assert that its exit code is `code` and return the parsed output."""
    result = invoke_command("--json", *arguments, **environment)
    assert result.exit_code == code, result.output
    return json.loads(result.stdout)


def normalize_output(text):
    """Replace run ids and timestamps with placeholders."""
    return re.sub(r"run_\w{32}", "RUN", re.sub(r"\d{4}-[\d-]+T[\d:]+Z", "TIME", text))
