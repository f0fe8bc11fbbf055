"""The two validators agree with each other, and the workflow schema agrees with upstream's."""

import json
from copy import deepcopy

import jsonschema_rs
import pytest

from kxm_compile import schema_validation
from kxm_compile.diagnostics.document import Document
from kxm_compile.lowering.hub import lower_hub
from kxm_compile.schema_validation.hub import check_hub_schema
from kxm_compile.schema_validation.registry import is_valid, list_schema_names, load_schema
from kxm_compile.schema_validation.violations import iter_violations
from tests.compile.parsing.samples import HUB, WORKFLOW, iter_key_paths, parse_valid
from tests.compile.schema_validation.mutants import collect_mutation_inputs, generate_mutants

VALID_DOCUMENTS = {
    "workflow": WORKFLOW,
    "hub": f"hub: {json.dumps(json.loads(HUB))}",
    "project": """{schema: kxm.project.v1, id: prj_example, name: A, limits: {maxAgentTimeMs: 1},
        repositories: [{id: api, role: member, pathHint: services/api}]}""",
    "gates": """{schema: kxm.gate-registry.v1, gates: {c: {kind: reserved},
        a: {kind: command, argv: [make], timeoutMs: 1}, b: {kind: artifacts-exist, paths: [a]}}}""",
    "routes": "{schema: kxm.routes.v2, admitted: [a/b], disabled: []}",
    "repository": "{schema: kxm.repository.v1, projectId: prj_example, repositoryId: api}",
    "agent": "{schema: kxm.agent.v1, purpose: A, repositories: {a: read}, secrets: [{ref: a}]}",
    "role": """{schema: kxm.role.v2, purpose: writer, permission: edit, description: A,
        roster: [{route: a}], policy: {fallback: {onError: [transport]}}}""",
    "model": """{schema: kxm.model.v2, harness: a, model: b, vendor: c, status: admitted,
        permissions: [edit], fallbacks: [{profile: a}]}""",
}


def parse_sample(name):
    data = parse_valid(VALID_DOCUMENTS[name]).data
    return data.get("hub", data)


@pytest.mark.parametrize("name", VALID_DOCUMENTS)
def test_validators_agree_and_every_rejection_has_a_finding(name):
    validity_results = set()
    for data in generate_mutants(parse_sample(name), name, 400):
        is_accepted = is_valid(name, data)
        validity_results.add(is_accepted)
        if is_accepted:
            assert not list(iter_violations(name, data)), data
        else:
            assert schema_validation.check_schema(Document("", "yaml", data=data), name), data
    assert validity_results == {True, False}


def test_hub_schema_matches_hub_check_except_for_utf_16_lengths_and_typos():
    for data in generate_mutants(parse_sample("hub"), "hub", 600):
        normalized, findings = check_hub_schema(Document("", "json", data=data))
        errors = [finding for finding in findings if finding.severity == "error"]
        if not errors:
            assert is_valid("hub", data), data
            assert all(lower_hub(normalized, index) for index in range(len(data)))
        elif is_valid("hub", data):
            assert all(
                "emoji" in finding.help or "did you mean" in finding.help for finding in errors
            ), data


@pytest.mark.parametrize("name", list_schema_names())
def test_each_schema_is_valid_and_self_contained(name):
    jsonschema_rs.meta.validate(load_schema(name))
    document = Document("", "json", data=load_schema(name))
    for path in iter_key_paths(document.data):
        if path[-1:] == ("$ref",):
            assert document.get(*document.get(*path).split("/")[1:]) is not None


@pytest.fixture
def upstream_schema(corpus):
    """Return upstream's workflow schema with the common definitions inlined."""
    texts = [
        (corpus.parent / "spec" / f"{name}.schema.json").read_text(encoding="utf-8")
        for name in ("workflow", "common")
    ]
    workflow, common = (json.loads(text.replace("common.schema.json#", "#")) for text in texts)
    return workflow | {"$defs": workflow["$defs"] | common["$defs"]}


def test_workflow_schema_matches_upstream_on_random_mutations(corpus, upstream_schema):
    upstream_validator, inputs = (
        jsonschema_rs.validator_for(upstream_schema),
        collect_mutation_inputs(upstream_schema),
    )
    files = [*corpus.glob("workflows/*.yaml"), *corpus.glob("project/.kxm/workflows/*.yaml")]
    validity_results = []
    for text in [WORKFLOW, *(path.read_text(encoding="utf-8") for path in sorted(files))]:
        for data in generate_mutants(parse_valid(text).data, "workflow", 300, inputs):
            validity_results.append(upstream_validator.is_valid(data))
            assert is_valid("workflow", data) == validity_results[-1], data
    assert 0.1 < sum(validity_results) / len(validity_results) < 0.9


def test_workflow_schema_matches_upstream_on_every_single_mutation(upstream_schema):
    upstream_validator, (keys, values) = (
        jsonschema_rs.validator_for(upstream_schema),
        collect_mutation_inputs(upstream_schema),
    )
    values = list({repr(value): value for value in values}.values())
    document = Document("", "yaml", data=deepcopy(parse_sample("workflow")))
    for path in list(iter_key_paths(document.data)):
        parent = document.get(*path)
        if not isinstance(parent, dict | list):
            continue
        original = parent.copy()
        for key in dict.fromkeys([*parent, *keys]) if isinstance(parent, dict) else [0]:
            for value in values:
                parent[key] = value
                assert is_valid("workflow", document.data) == upstream_validator.is_valid(
                    document.data
                ), parent
            del parent[key]
            assert is_valid("workflow", document.data) == upstream_validator.is_valid(
                document.data
            ), parent
            parent.clear()
            if isinstance(parent, dict):
                parent.update(original)
            else:
                parent.extend(original)


def test_corpus_satisfies_the_schemas(corpus):
    schema_names = {
        load_schema(name).get("properties", {}).get("schema", {}).get("const"): name
        for name in list_schema_names()
    }
    for path in corpus.rglob("*.yaml"):
        document = parse_valid(path.read_text(encoding="utf-8"))
        assert (
            schema_validation.check_schema(document, schema_names[document.get("schema")]) == []
        ), path
    for path in corpus.glob("hub/*.json"):
        assert check_hub_schema(parse_valid(path.read_text(encoding="utf-8"), "json"))[1] == [], (
            path
        )
