"""Generates mutations of valid data from the keys and limits in a schema."""

import json
import random

from kxm_compile.diagnostics.document import Document
from kxm_compile.schema_validation.registry import load_schema
from tests.compile.parsing.samples import iter_key_paths

EDGE_CASE_VALUES = [
    *(None, True, False, 0, -1, 0.5, 1e30, [], {}, [[]], [1, True], ["a", "a"], [{}, {}]),
    *("", " ", "\ufeff", "\x85", "a", "a\n", "A", "a--b", "a b", "é", "$terminal", "$terminal\n"),
    *("USD", "USD\n", "API\n", ".", ".\n", "..", "a/b", "a/./b", "a.", "a/Con.txt", "nul\n", "a\0"),
    *({"target": "$terminal"}, {"target": "a", "terminalStatus": "failed"}, {"target": "a"}),
    *({"strategy": "first-success"}, {"strategy": "quorum"}, {"provider": "a", "model": "b"}),
    *({"profile": "a", "tag": "b"}, {"capabilities": []}, {"provider": "a"}, {"tag": "a"}),
]


def collect_mutation_inputs(schema):
    """Return the schema's keys, and values on both sides of each of its limits."""
    keys, values = ["unknown", "Bad Key", " "], list(EDGE_CASE_VALUES)
    document = Document("", "json", data=schema)
    for key_path in iter_key_paths(schema):
        constraint = document.get(*key_path)
        match key_path[-2:]:
            case ("properties", key):
                keys.append(key)
            case ("enum", _) | (_, "const"):
                values.append(constraint)
            case (_, "minimum" | "maximum"):
                values += [constraint - 1, constraint, constraint + 1]
            case (_, "maxLength"):
                values += ["a" * constraint, "a" * (constraint + 1), "😀" * constraint]
            case (_, "maxItems"):
                values += [[f"a{n}" for n in range(size)] for size in (constraint, constraint + 1)]
            case (_, "maxProperties"):
                values += [
                    {f"a{n}": "read" for n in range(size)} for size in (constraint, constraint + 1)
                ]
    return keys, values


def generate_mutants(data, schema_name, count, inputs=None):
    """Yield `count` copies of `data`, each with one or two keys changed, added or removed."""
    rng = random.Random(schema_name)
    keys, values = inputs or collect_mutation_inputs(load_schema(schema_name))
    original_json, key_paths = json.dumps(data), list(iter_key_paths(data))[1:]
    for _ in range(count):
        document = Document("", "json", data=json.loads(original_json))
        for _ in range(rng.choice([1, 1, 2])):
            *parent_path, key = rng.choice(list(iter_key_paths(document.data))[1:] or [(0,)])
            parent = document.get(*parent_path)
            existing_value = Document("", "json", data=data).get(*rng.choice(key_paths))
            value = json.loads(json.dumps(rng.choice([existing_value, *rng.sample(values, 2)])))
            sample = rng.random()
            if not parent:
                break
            if sample < 0.2:
                del parent[key]
            elif sample < 0.5 and isinstance(parent, dict):
                parent[rng.choice(keys)] = value
            else:
                parent[key] = value
        yield document.data
