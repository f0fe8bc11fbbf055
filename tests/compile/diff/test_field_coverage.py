"""A change to any schema field that affects a run is reported, with the effect of its order."""

import json
from pathlib import Path

import pytest

from kxm_compile.diagnostics.document import Document
from kxm_compile.diff.comparison import compare
from kxm_compile.lowering.hub import lower_hub
from kxm_compile.lowering.project import lower_project
from kxm_compile.lowering.runtime import lower_runtime
from tests.compile.reporting import test_graph_json as samples

# `kxm compile`'s tests check that these samples have every field of their schemas.
FILES = json.loads(json.dumps(samples.FILES))
FILES["runtime"] = {
    "workspace": {"mode": "worktree", "copy": [".env"], "setup": ["make"]},
    "notify": [{"on": ["failed"], "argv": ["a"]}, {"on": ["failed"], "urlEnv": "URL"}],
}
FILES["repository"] = {"repositoryId": "api", "description": "a", "defaultAccess": "read"}
FILES["project"] |= {"description": "a", "defaultExecutor": "a"}
FILES["project"]["workspace"] = {"dirtySnapshot": {"untracked": "ask"}}
FILES["hub"][0] |= {"secret": "first-literal", "signalSecret": "second-literal"}
FILES["hub"][0] |= {
    "event": ["a", "c"],
    "filter": {
        "all": [
            {"path": "a", "in": ["a"]},
            {"not": {"path": "a", "exists": False}},
            {"any": [{"path": "a", "some": {"path": "a", "equals": "a"}}]},
        ]
    },
    "subject": "{{a}}",
    "onConflict": "ignore",
    "cancelOn": {"event": "a", "filter": {"path": "a", "equals": "a"}},
    "schedule": {"cron": "0 9 * * *", "timeZone": "UTC"},
    "previousSecretEnv": "OLD_START",
    "previousSignalSecretEnv": "OLD_SIGNAL",
}
FILES["hub"][0]["stages"][1] |= {
    "requiredEvidence": ["ci"],
    "evidencePolicies": {"ci": {"kind": "signal"}},
}
# Every selector matches the model itself, so that a change to one changes the fallbacks.
FILES["model"]["fallbacks"] = [{"profile": "main"}, {"tag": "a", "capabilities": ["a"]}]
FILES["model"]["fallbacks"].append({"provider": "a", "model": "a"})
PATHS = samples.PATHS | {"runtime": ".kxm/runtime.yaml", "repository": "api/.kxm/repo/repo.yaml"}
# An alias matters only through what it resolves to, and a file's `id` must equal its name.
NEUTRAL_FIELDS = {("role", "id"), ("model", "id")}


def lower_files(files, name):
    if name == "hub":
        return lower_hub(Document("hub.json", "json", "", files["hub"]), 0)
    documents = {path: Document(path, "yaml", "", files[key]) for key, path in PATHS.items()}
    workflow = Document("flow.yaml", "yaml", "", files["workflow"])
    return lower_runtime("flow", workflow, lower_project(Path(), documents))


def compare_with_value(name, path, value):
    files = json.loads(json.dumps(FILES))
    parent = files[name]
    for key in path[:-1]:
        parent = parent[key]
    if path[-1] == "id" and path[-3:-2] in (("steps",), ("stages",)):
        files = json.loads(json.dumps(FILES).replace(f'"{parent["id"]}"', f'"{value}"'))
        files["workflow"]["steps"][0]["aliases"] = []
    elif value is None:
        del parent[path[-1]]
    else:
        parent[path[-1]] = value
    return compare(lower_files(FILES, name), lower_files(files, name)).changes


@pytest.mark.parametrize("name", FILES)
def test_a_change_to_any_field_is_reported(name):
    unreported = []
    for path, value in samples.iterate_leaves(FILES[name]):
        if value == "$terminal" or (name, path[-1]) == ("hub", "kind"):
            continue  # No other value is valid beside the sibling fields.
        if "aliases" not in path and (name, *path) not in NEUTRAL_FIELDS:
            changes = compare_with_value(name, path, samples.mutate_value(path, value))
            assert "-literal" not in repr(changes)
            if not changes:
                unreported.append(path)
    assert unreported == []


STEP, STAGE = ("steps", 0), (0, "stages", 0)
EVIDENCE = (*STEP, "requiredEvidence", 0)


@pytest.mark.parametrize(
    ("name", "path", "value", "kind", "effect"),
    [
        ("workflow", (*STEP, "repositories", "api"), "read", "permission_changed", "weakens"),
        ("workflow", (*STEP, "repositories"), None, "permission_changed", "strengthens"),
        ("workflow", (*STEP, "tools", "allow"), None, "tools_changed", "weakens"),
        ("workflow", (*STEP, "tools", "allow"), [], "tools_changed", "strengthens"),
        ("workflow", (*STEP, "tools", "deny"), None, "tools_changed", "weakens"),
        ("workflow", (*STEP, "secrets"), None, "secrets_changed", "strengthens"),
        ("workflow", (*STEP, "timeoutMs"), None, "limit_changed", "weakens"),
        ("workflow", (*STEP, "timeoutMs"), 10, "limit_changed", "strengthens"),
        ("workflow", (*STEP, "instructions"), "b", "instructions_changed", "neutral"),
        ("workflow", (*STEP, "join", "strategy"), "all", "quorum_changed", "strengthens"),
        ("workflow", (*STEP, "assignments", "target"), 3, "quorum_changed", "weakens"),
        ("workflow", (*STEP, "requiredEvidence"), None, "evidence_changed", "weakens"),
        ("workflow", (*EVIDENCE, "minimum"), 2, "evidence_changed", "strengthens"),
        ("workflow", (*EVIDENCE, "reusableAcrossAttempts"), True, "evidence_changed", "weakens"),
        ("workflow", (*EVIDENCE, "producerPolicy"), None, "quorum_changed", "weakens"),
        ("workflow", ("planHash",), None, "lock_changed", "weakens"),
        ("workflow", ("requirePlanHash",), None, "lock_changed", "weakens"),
        ("workflow", ("limits", "maxModelCost"), None, "limit_changed", "weakens"),
        ("gates", ("gates", "test", "argv"), ["true"], "gate_command_changed", "weakens"),
        ("model", ("model",), "b", "model_changed", "weakens"),
        ("role", ("permission",), "read-only", "permission_changed", "strengthens"),
        ("harnesses", ("harnesses", "custom"), None, "harness_changed", "weakens"),
        ("runtime", ("workspace", "mode"), "in-place", "permission_changed", "weakens"),
        ("hub", (0, "stages", 1, "evidencePolicies"), None, "evidence_changed", "weakens"),
        ("hub", (0, "previousSecretEnv"), None, "secrets_changed", "strengthens"),
        ("hub", (0, "cancelOn"), None, "trigger_changed", "weakens"),
        ("hub", (0, "filter"), None, "trigger_changed", "weakens"),
        ("hub", (0, "signalSecretEnv"), None, "secrets_changed", "weakens"),
        ("hub", (*STAGE, "evidencePolicies", "plan"), None, "evidence_changed", "weakens"),
        ("hub", (*STAGE, "requiredEvidence"), ["plan", "x"], "evidence_changed", "strengthens"),
    ],
)
def test_a_field_has_the_effect_of_its_order(name, path, value, kind, effect):
    changes = compare_with_value(name, path, value)
    assert {change.effect for change in changes if change.kind == kind} == {effect}


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("workflow", (*STEP, "safeSpeculation")),
        ("workflow", (*STEP, "assignments", "maximum")),
        ("workflow", (*STEP, "secrets", 0, "required")),
        ("workflow", (*EVIDENCE, "minimum")),
        ("workflow", ("limits", "currency")),
        ("agent", ("repositories",)),
        ("harnesses", ("harnesses", "custom", "output")),
        ("runtime", ("workspace", "mode")),
        ("hub", (*STAGE, "maxAttempts")),
        ("hub", (0, "onConflict")),
        ("hub", (0, "schedule", "timeZone")),
    ],
)
def test_omitting_a_default_value_is_no_change(name, path):
    assert compare_with_value(name, path, None) == []
