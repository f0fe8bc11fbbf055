"""All load rules together: on the corpus, the catalog examples, and mutated examples."""

import copy
import json
import random

import pytest

from kxm_compile import validate
from kxm_compile.catalog import load_rules
from kxm_compile.parsing.reader import read_document
from tests.compile.rules.helpers import get_codes

FAMILIES = [
    "agents",
    "evidence",
    "gates",
    "models",
    "paths",
    "repositories",
    "scopes",
    "transitions",
    "webhooks",
]
LOAD_RULES = [rule for rule in load_rules().values() if rule.family in FAMILIES]


def test_the_corpus_has_only_the_expected_errors(corpus):
    files = [*corpus.glob("hub/*.json"), *corpus.glob("workflows/*.yaml")]
    assert len(files) >= 14
    codes_by_file = {}
    for path in [*files, corpus / "project", *corpus.glob("project/.kxm/workflows/*.yaml")]:
        if errors := [
            diagnostic
            for diagnostic in validate(path).diagnostics
            if diagnostic.severity == "error"
        ]:
            codes_by_file[path.name] = get_codes(errors)
    assert codes_by_file == {
        "doc-plan-docs-only.yaml": ["gate_outcome_impossible"],
        "fixture-unsupported-gate-old.yaml": ["gate_outcome_impossible"],
    }


@pytest.mark.parametrize("rule", LOAD_RULES, ids=lambda rule: rule.code)
def test_each_example_produces_exactly_one_finding(rule, working_directory, monkeypatch):
    rule.example.write_files(working_directory)
    for name, value in rule.example.env.items():
        monkeypatch.setenv(name, value)
    diagnostics = validate(
        working_directory, check_secrets="--file" in rule.example.args
    ).diagnostics
    assert get_codes(diagnostics) == [rule.code]
    assert diagnostics[0].help


def iterate_items(value):
    """Yield `(container, key)` for every item nested in `value`."""
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from iterate_items(value[key])


def test_a_mutated_example_never_crashes_a_rule(tmp_path):
    rng, reported_codes = random.Random(3), set()
    for rule in LOAD_RULES:
        rule.example.write_files(directory := tmp_path / rule.code)
        for _ in range(8):
            path = directory / rng.choice(list(rule.example.files))
            original = path.read_bytes()
            data = read_document(path, path.name, path.suffix[1:])[0].data
            items = list(iterate_items(data))
            (container, key), (source_container, source_key) = rng.choice(items), rng.choice(items)
            if rng.random() < 0.4:
                del container[key]
            else:
                container[key] = copy.deepcopy(source_container[source_key])
            path.write_text(json.dumps(data), encoding="utf-8")
            reported_codes.update(
                get_codes(validate(path if len(rule.example.files) == 1 else directory).diagnostics)
            )
            path.write_bytes(original)
    assert len(reported_codes) > 40
