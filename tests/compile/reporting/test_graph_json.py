"""A change to any schema field that affects a run changes what `kxm compile` prints."""

import json

import pytest

from kxm_compile import load
from kxm_compile.diagnostics.document import Document
from kxm_compile.lowering.hub import lower_hub
from kxm_compile.lowering.project import lower_project
from kxm_compile.lowering.runtime import lower_runtime
from kxm_compile.reporting.graph_json import serialize_workflow
from tests.support import (
    COMPLETED,
    FAILED,
    ROOT,
    build_hub_definition,
    build_stage,
    build_step,
    write_files,
)

POLICIES = {
    "repositories": {"control": "write"},
    "tools": {"preset": "coding", "allow": ["read"], "deny": ["bash"]},
    "secrets": [{"ref": "registry", "as": "REGISTRY", "required": True}],
}
SELECTOR = {"profile": "main", "tag": "a", "capabilities": ["a"], "provider": "a", "model": "a"}
LOCK = {"stageId": "build", "evidenceKey": "plan"}
LOCKS = {"planHash": LOCK, "reproOracle": dict(LOCK), "requirePlanHash": ["verify"]}
BUILD = build_step(
    "build",
    {"passed": "verify", "rework": {"target": "build", "maxTransitions": 1}, "failed": FAILED},
    **POLICIES,
    description="a",
    aliases=["a"],
    instructions="a",
    model=SELECTOR,
    assignments={"allowedAgents": ["writer"], "distinctBy": ["model"]}
    | dict.fromkeys(["minimum", "target", "maximum", "maxParallel"], 2)
    | dict.fromkeys(["maxAttemptsPerAssignment", "maxWriteRepositories"], 1),
    join={"strategy": "quorum", "minimumPassed": 1, "cancelRemaining": False},
    safeSpeculation=False,
    requiredEvidence=[
        {
            "key": "plan",
            "kind": "assignment-result",
            "minimum": 1,
            "reusableAcrossAttempts": False,
            "producerPolicy": {
                "minimumProducers": 2,
                "eligibleAgents": ["writer"],
                "degradation": {"minimumProducers": 1},
            },
        }
    ],
    maxAttempts=2,
    timeoutMs=1000,
)
TIME_LIMITS = {"maxRunDurationMs": 9000, "maxAgentTimeMs": 9000}
PEER_POLICY = {"minProducers": 2, "eligibleAgents": ["a"], "degradation": {"minProducers": 1}}
FILES = {
    "workflow": {
        "description": "a",
        "aliases": ["a"],
        "coordinator": "writer",
        "limits": {"maxTransitions": 9, "maxModelCost": 1, "currency": "USD", **TIME_LIMITS},
        **LOCKS,
        "steps": [
            BUILD,
            build_step(
                "verify", {"passed": "assets"}, "gate", expect="fail", secrets=POLICIES["secrets"]
            ),
            build_step("assets", {"passed": "ci"}, "gate", gate="assets"),
            build_step("ci", {"passed": COMPLETED}, "wait"),
        ],
    },
    "hub": [
        build_hub_definition(
            build_stage(
                "build",
                label="a",
                area="gates",
                requiredEvidence=["plan"],
                evidencePolicies={"plan": PEER_POLICY},
                maxAttempts=3,
                autoResumeLimit=1,
                maxTransitions=3,
                on={"failed": {"target": "build", "maxTransitions": 1}},
            ),
            build_stage("verify"),
            source="jira",
            signalSecretEnv="SIGNAL_SECRET",
            event="a",
            filter={"all": [{"path": "a", "equals": "a"}, {"not": {"path": "a", "exists": True}}]},
            cancelOn={
                "event": ["a", "c"],
                "filter": {"any": [{"path": "a", "some": {"in": ["a"]}}]},
            },
            subject="a",
            onConflict="queue",
            schedule={"cron": "@daily", "timeZone": "UTC"},
            previousSecretEnv="START_SECRET",
            previousSignalSecretEnv="SIGNAL_SECRET",
            delivery="steer",
            ttlMs=1000,
            maxTransitions=9,
            **LOCKS,
        )
    ],
    "project": {
        "id": "prj_example",
        "name": "a",
        "repositories": [{"id": "api", "role": "member", "required": True, "pathHint": "api"}],
        "defaultHarness": "custom",
        "limits": {"maxConcurrentRuns": 1, "agentStepTimeoutMs": 60_000, **TIME_LIMITS},
    },
    "gates": {
        "gates": {
            "test": {"kind": "command", "argv": ["make"], "timeoutMs": 1},
            "assets": {"kind": "artifacts-exist", "paths": ["a"]},
        }
    },
    "agent": {"role": "writer", "defaultRepositoryAccess": "write", "aliases": ["a"], **POLICIES}
    | dict.fromkeys(["purpose", "instructions", "effort", "executor", "network"], "a")
    | dict.fromkeys(["resultSchema", "skills", "session"], "a"),
    "role": {
        "permission": "edit",
        "roster": [{"route": "main", "effort": "low", "mode": "either"}],
        "policy": {"fallback": {"onError": ["transport"], "maxSwitches": 1, "revert": "never"}},
    }
    | dict.fromkeys(["id", "purpose", "description", "extends", "skills", "tools"], "a")
    | dict.fromkeys(["produces", "consumes"], "a"),
    "model": {"harness": "custom", "status": "admitted", "fallbacks": [SELECTOR]}
    | dict.fromkeys(["id", "model", "vendor", "origin", "thinking", "priority", "limits"], "a")
    | {key: ["a"] for key in ("aliases", "permissions", "tags", "capabilities")},
    "routes": {"admitted": ["a"], "disabled": ["b"]},
    "harnesses": {
        "harnesses": {
            "custom": {key: ["a"] for key in ("argv", "readArgv", "writeArgv", "hubArgv")}
            | {"conversation": {key: ["a"] for key in ("none", "start", "resume")}}
            | {"tools": {key: {"a": "a"} for key in ("read", "write", "optional")}}
            | {"efforts": {"low": "a"}, "output": "text", "reportsCost": False}
        }
    },
}
PATHS = {
    "project": ".kxm/project.yaml",
    "gates": ".kxm/gates.yaml",
    "agent": ".kxm/agents/writer.yaml",
    "role": ".kxm/roles/writer.yaml",
    "model": ".kxm/models/main.yaml",
    "routes": ".kxm/routes.yaml",
    "harnesses": ".kxm/harnesses.yaml",
}
# Fields with one valid value, secrets' values, and fields that no run of a chosen workflow reads.
OMITTED_FIELDS = {
    "workflow": {"acceptedStatuses"},
    "hub": {"acceptedStatuses", "kind", "secret", "signalSecret"},
    "gates": {"cwd"},
    "project": {"name", "description", "remoteIdentity", "defaultBranch", "defaultWorkflow"}
    | {"defaultExecutor", "workspace", "sync"},
}
REPLACEMENTS = {"member": "control", "b": "a", "START_SECRET": "A", "SIGNAL_SECRET": "A"}


def compile_files(files):
    if "hub" in files:
        return serialize_workflow(lower_hub(Document("hub.json", "json", "", files["hub"]), 0))
    documents = {path: Document(path, "yaml", "", files[name]) for name, path in PATHS.items()}
    workflow = Document("flow.yaml", "yaml", "", files["workflow"])
    return serialize_workflow(lower_runtime("flow", workflow, lower_project(ROOT, documents)))


def iterate_leaves(value, path=()):
    if not isinstance(value, dict | list):
        yield path, value
        return
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        yield from iterate_leaves(child, (*path, key))


def load_schema(name):
    return json.loads((ROOT / "schemas" / f"{name}.schema.json").read_text(encoding="utf-8"))


def iterate_schema_fields(schema, root, path=()):
    """Yield the path of each property, with `*` for a list index or a user-defined key."""
    if reference := schema.get("$ref"):
        if reference == "#/$defs/filter":
            return  # It is recursive. The sample has each of its operators once.
        file, _, name = reference.partition("#/$defs/")
        target_root = load_schema("common") if file else root
        yield from iterate_schema_fields(target_root["$defs"][name], target_root, path)
    for name, child in schema.get("properties", {}).items():
        yield (*path, name)
        yield from iterate_schema_fields(child, root, (*path, name))
    for keyword in ("items", "additionalProperties"):
        if isinstance(schema.get(keyword), dict):
            yield from iterate_schema_fields(schema[keyword], root, (*path, "*"))


@pytest.mark.parametrize("name", FILES)
def test_the_sample_has_every_field_of_its_schema(name):
    schema, leaves = load_schema(name), [path for path, _ in iterate_leaves(FILES[name])]
    omitted = OMITTED_FIELDS.get(name, set()) | {"schema"}
    for field in iterate_schema_fields(schema, schema):
        assert field[-1] in omitted or any(
            all(key in ("*", actual) for key, actual in zip(field, leaf, strict=False))
            for leaf in leaves
            if len(leaf) >= len(field)
        ), field


def mutate_value(path, value):
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return value + 1
    if "on" in path and value in ("build", "verify", "assets", "ci"):
        return "assets" if value == "verify" else "verify"  # The target must exist.
    return REPLACEMENTS.get(value, f"{value}x")


@pytest.mark.parametrize("name", FILES)
def test_a_change_to_any_field_changes_the_output(name):
    original = {key: data for key, data in FILES.items() if (key == "hub") == (name == "hub")}
    baseline, unchanged = compile_files(original), []
    for path, value in iterate_leaves(FILES[name]):
        if path[-1] in OMITTED_FIELDS.get(name, ()):
            continue
        files = json.loads(json.dumps(original))
        parent = files[name]
        for key in path[:-1]:
            parent = parent[key]
        parent[path[-1]] = mutate_value(path, value)
        if path[-1] == "id" and path[-3:-2] in (("steps",), ("stages",)):
            files = json.loads(json.dumps(original).replace(f'"{value}"', f'"{value}x"'))
        if compile_files(files) == baseline:
            unchanged.append(path)
    assert unchanged == []


def test_a_secret_pasted_as_a_variable_name_is_redacted(tmp_path):
    write_files(
        tmp_path,
        {"hub.json": [build_hub_definition(build_stage("a"), secretEnv="hunter2hunter2hunter2")]},
    )
    output = serialize_workflow(load(tmp_path / "hub.json"))
    assert output["webhook"]["secretEnv"] == "[redacted]"
    assert "hunter2" not in json.dumps(output)
