"""Generates realistic Runtime workflows from a seed."""

from random import Random

import yaml

from tests.support import COMPLETED, FAILED, build_runtime_definition


def generate_workflow(seed, step_count=10, loop_count=2, has_low_limits=False):
    """Return the YAML of a workflow in which every third step is a gate.

    With `has_low_limits`, most loops allow more retries than their steps' `maxAttempts`.
    """
    random = Random(seed)
    loop_sources = set(random.sample(range(1, step_count), loop_count))
    steps = []
    for index in range(step_count):
        is_last = index == step_count - 1
        is_gate = index % 3 == 2 or is_last
        failure = dict(FAILED)
        if index in loop_sources:
            target = f"step-{max(0, index - random.randint(1, 4))}"
            failure = {"target": target, "maxTransitions": random.randint(1, 3)}
        if is_gate:
            kind_fields = {"kind": "gate", "gate": "test"}
        else:
            kind_fields = {"kind": "agent", "agent": "writer"}
        steps.append(
            {
                "id": f"step-{index}",
                **kind_fields,
                "description": f"Part {index} of the work on change {seed}.",
                "maxAttempts": random.randint(2, 4) if has_low_limits else 4,
                "timeoutMs": 600_000,
                "repositories": {"control": "read" if is_gate else "write"},
                "on": {
                    "passed": dict(COMPLETED) if is_last else f"step-{index + 1}",
                    "implementation-failure" if is_gate else "failed": failure,
                },
            }
        )
    limits = {"maxTransitions": step_count + 20}
    definition = build_runtime_definition(*steps, coordinator="planner", limits=limits)
    return yaml.dump(definition, Dumper=yaml.CSafeDumper, sort_keys=False).replace("'on':", "on:")


def write_batch(directory, file_count, **options):
    """Write `file_count` workflows of 8 to 12 steps, and return their paths."""
    paths = [directory / f"flow-{index}.yaml" for index in range(file_count)]
    for index, path in enumerate(paths):
        path.write_text(generate_workflow(index, 8 + index % 5, **options), encoding="utf-8")
    return paths


def write_workflow(directory, step_count, loop_count, **options):
    path = directory / f"flow-{step_count}.yaml"
    text = generate_workflow(step_count, step_count, loop_count, **options)
    path.write_text(text, encoding="utf-8")
    return path
