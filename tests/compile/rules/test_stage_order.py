"""The one-pass check of hub stages agrees with the graph algorithms that it replaces."""

from random import Random

from kxm_compile.diagnostics.document import Document
from kxm_compile.lowering.hub import lower_hub
from kxm_compile.rules import paths
from tests.support import build_hub_definition, build_stage


def generate_workflow(random):
    stage_count = random.randint(1, 5)
    stages = []
    for index in range(stage_count):
        targets = ["$terminal", *(f"s{other}" for other in range(min(index + 2, stage_count)))]
        outcomes = random.sample(["passed", "failed", "warning", "other"], random.randint(0, 3))
        stages.append(
            build_stage(f"s{index}", on={key: random.choice(targets) for key in outcomes})
        )
    definition = build_hub_definition(*stages, maxTransitions=random.randint(1, 3))
    return lower_hub(Document("hub.json", "json", data=[definition]), 0)


def test_stage_order_is_valid_exactly_if_the_path_rules_find_nothing(monkeypatch):
    random = Random(0)
    workflows = [generate_workflow(random) for _ in range(2000)]
    results = [paths._has_valid_stage_order(workflow.graph) for workflow in workflows]
    monkeypatch.setattr(paths, "_has_valid_stage_order", lambda _: False)
    assert results == [not list(paths.check_paths(workflow)) for workflow in workflows]
    assert set(results) == {True, False}
