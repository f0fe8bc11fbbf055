"""`kxm compile`, and the examples on its manual page."""

import json
import shlex

from kxm_compile.reporting.graph_json import serialize_workflow
from tests.support import (
    COMPLETED,
    FAILED,
    build_hub_definition,
    build_runtime_definition,
    build_stage,
    build_step,
    lower_definition,
    run_kxm,
    write_files,
)
from tests.support.manual import read_code_blocks, read_page


def test_output_has_the_graph_and_the_run_bounds(manual_example):
    [command] = read_code_blocks("analysis.md", "sh")
    graph = json.loads(run_kxm(*shlex.split(command)[1:]).stdout)
    assert graph["schema"] == "kxm.graph.v1"
    assert [node["maxAttempts"] for node in graph["nodes"]] == [1, 3, 3]
    assert [edge["outcome"] for edge in graph["edges"] if edge["back"]] == [
        "implementation-failure"
    ]
    assert graph["shortestRun"]["path"] == ["approve", "implement", "verify"]
    assert graph["longestRun"] == {
        "attempts": 7,
        "agentCalls": 3,
        "workMs": None,
        "durationMs": None,
    }


def test_id_selects_a_hub_definition_and_no_secret_is_printed(working_directory):
    second = build_hub_definition(
        build_stage("b"), id="second", signalSecret="signal-0123456789abcdef"
    )
    write_files(working_directory, {"hub.json": [build_hub_definition(build_stage("a")), second]})
    assert run_kxm("compile", "hub.json").returncode == 2
    output = run_kxm("compile", "hub.json", "--id", "second", "--json").stdout
    result = json.loads(output)
    assert (result["ok"], result["entry"], result["longestRun"]["attempts"]) == (True, "b", 3)
    assert result["webhook"]["signalSecretFrom"] == "definition"
    assert "0123456789" not in output


def test_shortest_run_is_null_if_no_run_completes():
    definition = build_runtime_definition(build_step("a", {"passed": FAILED}))
    assert serialize_workflow(lower_definition(definition))["shortestRun"] is None


def iterate_keys(value):
    if isinstance(value, dict):
        yield from value
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from iterate_keys(item)


def test_every_graph_key_is_documented():
    steps = [build_step(kind, {"passed": COMPLETED}, kind) for kind in ("agent", "gate", "wait")]
    policy = {"kind": "peer-reply", "minProducers": 1, "eligibleAgents": ["critic"]}
    reviewed_stage = build_stage(
        "a", requiredEvidence=["review"], evidencePolicies={"review": policy}
    )
    hub = build_hub_definition(reviewed_stage, planHash={"stageId": "a", "evidenceKey": "review"})
    graphs = [
        serialize_workflow(lower_definition(definition))
        for definition in (build_runtime_definition(*steps), hub)
    ]
    page = read_page("analysis.md")
    assert {key for key in iterate_keys(graphs) if f"`{key}`" not in page} == set()
