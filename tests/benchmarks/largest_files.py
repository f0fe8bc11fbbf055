"""`kxm gate validate` and `kxm lint` on the slowest known hub files that the limits allow."""

import json
from itertools import count
from random import Random

from kxm_compile.parsing.json_limits import MAX_VALUES
from kxm_compile.parsing.reader import MAX_BYTES
from kxm_compile.schema_validation.hub_limits import MAX_FILTER_CONDITIONS
from tests.benchmarks.measure import ResultRow

MAX_SECONDS = 2


def build_stage(index, **fields):
    return {"id": f"s{index}", "instructions": "Work.", **fields}


def build_definition(index, **fields):
    required = {"id": f"d{index}", "project": "p", "target": "t", "secretEnv": f"SECRET_{index}"}
    return {**required, "promptTemplate": "Do {{a.b}}.", "stages": [build_stage(0)], **fields}


def build_with_schedule(index):
    cron = f"{index % 50} {index // 50 % 5} 29 2 1#5"
    return build_definition(index, schedule={"cron": cron, "timeZone": "Europe/Paris"})


def build_with_loops(index):
    random = Random(index)
    stages = []
    for stage_index in range(3):
        loops = {
            outcome: {"target": f"s{random.randint(0, stage_index)}", "maxTransitions": 9}
            for outcome in ("failed", "rework")
        }
        stages.append(build_stage(stage_index, maxAttempts=random.randint(1, 20), on=loops))
    return build_definition(index, stages=stages, maxTransitions=random.randint(20, 200))


def build_with_deep_filter(index):
    condition = {"path": f"key{index}", "equals": "value"}
    for _ in range(58 if index < MAX_FILTER_CONDITIONS // 100 else 0):
        condition = {"not": condition}
    return build_definition(index, filter=condition)


def build_with_placeholders(index):
    template = "".join(f"{{{{a{index + offset}}}}}" for offset in range(2100))
    return build_definition(index, promptTemplate=template)


def build_with_transitions_and_error(index):
    stages = [
        build_stage(stage_index, on={f"o{key}": f"s{stage_index}" for key in range(7700)})
        for stage_index in range(32)
    ]
    stages[-1]["on"]["invalid"] = 5
    return build_definition(index, stages=stages, maxTransitions=200)


SHAPES = {
    "one stage and a schedule": build_with_schedule,
    "six loops": build_with_loops,
    "a filter, of depth 59 in the first 500": build_with_deep_filter,
    "2,100 placeholders": build_with_placeholders,
    "246,000 transitions and a schema error": build_with_transitions_and_error,
}


def count_values(value):
    if isinstance(value, dict):
        value = list(value.values())
    return 1 + sum(map(count_values, value)) if isinstance(value, list) else 1


def build_largest_file(build_item):
    """Return as many definitions from `build_item` as fit the limits on values and bytes."""
    definitions, value_count, byte_count = [], 1, 0
    for definition in map(build_item, count()):
        value_count += count_values(definition)
        byte_count += len(json.dumps(definition)) + len(", ")
        if value_count > MAX_VALUES or byte_count > MAX_BYTES["json"]:
            break
        definitions.append(definition)
    return definitions


def run_benchmarks(runner):
    path = runner.create_directory("largest_files") / "hub.json"
    for shape, build_item in SHAPES.items():
        definitions = build_largest_file(build_item)
        path.write_text(json.dumps(definitions))
        commands = [runner.kxm, "gate", "validate", path], [runner.kxm, "lint", path]
        seconds = runner.measure_medians(*commands, round_count=3, exit_codes=(0, 1))
        name = f"A full hub file: {len(definitions):,} x {shape}"
        measurement = "validate {:.2f} s, lint {:.2f} s".format(*seconds)
        is_target_met = max(seconds) < MAX_SECONDS
        yield ResultRow(name, measurement, "", "", f"under {MAX_SECONDS} s", is_target_met)
