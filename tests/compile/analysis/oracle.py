"""Random definitions for both planes, and a brute-force oracle that enumerates every run."""

import os
import random

from kxm_compile.machine import State, advance, list_possible_results
from tests.support import (
    COMPLETED,
    FAILED,
    build_hub_definition,
    build_runtime_definition,
    build_stage,
    build_step,
)

SEEDS = range(int(os.environ.get("ANALYSIS_CASES", "300")))
"""Set `ANALYSIS_CASES` to several thousand for a longer check."""


def generate_small_runtime(seed):
    rng = random.Random(seed)
    step_count = rng.randint(1, 6)
    steps = []
    for index in range(step_count):
        kind = rng.choice(["agent", "agent", "gate", "approval"])
        outcomes = ["passed", "implementation-failure", "other"][: rng.randint(1, 3)]
        on = {}
        for outcome in outcomes:
            target = (
                index + 1
                if outcome == "passed" and rng.random() < 0.85
                else rng.randint(0, step_count)
            )
            if target == step_count:
                on[outcome] = COMPLETED if outcome == "passed" or rng.random() < 0.5 else FAILED
            elif target <= index or rng.random() < 0.2:
                on[outcome] = {"target": f"s{target}", "maxTransitions": rng.randint(1, 3)}
            else:
                on[outcome] = f"s{target}"
        access = {"control": rng.choice(["read", "write"])}
        steps.append(
            build_step(f"s{index}", on, kind, maxAttempts=rng.randint(1, 4), repositories=access)
        )
    return build_runtime_definition(
        *steps, limits={"maxTransitions": rng.randint(2, 3 * step_count + 2)}
    )


def generate_small_hub(seed):
    rng = random.Random(seed)
    step_count = rng.randint(1, 4)
    stages = []
    for index in range(step_count):
        on = {}
        for outcome in ("passed", "failed", "warning", "redo"):
            if rng.random() < (0.2 if outcome == "warning" else 0.45):
                is_forward = rng.random() < (0.8 if outcome == "passed" else 0.25)
                target = index + 1 if is_forward else rng.randint(0, index)
                is_terminal = target == step_count or rng.random() < 0.08
                on[outcome] = {"target": "$terminal" if is_terminal else f"s{target}"}
                if rng.random() < 0.6:
                    on[outcome]["maxTransitions"] = rng.randint(1, 3)
        fields = {"on": on, "maxAttempts": rng.randint(1, 3)}
        for name, probability in (("maxTransitions", 0.3), ("autoResumeLimit", 0.2)):
            if rng.random() < probability:
                fields[name] = rng.randint(1, 3)
        stages.append(build_stage(f"s{index}", **fields))
    return build_hub_definition(*stages, maxTransitions=rng.randint(1, 6))


SMALL_GENERATORS = {"runtime": generate_small_runtime, "hub": generate_small_hub}


def generate_large_runtime(seed, step_count=128, loop_count=40, attempts=(2, 5), budget=200):
    rng = random.Random(seed)
    loop_sources = set(rng.sample(range(1, step_count), loop_count))
    steps = []
    for index in range(step_count):
        on = {"passed": f"s{index + 1}" if index + 1 < step_count else COMPLETED, "failed": FAILED}
        if index in loop_sources:
            target = max(0, index - rng.randint(0, 12))
            on["redo"] = {"target": f"s{target}", "maxTransitions": rng.randint(1, 4)}
        if index + 3 < step_count and rng.random() < 0.1:
            on["ahead"] = f"s{index + rng.randint(2, 3)}"
        steps.append(build_step(f"s{index}", on, maxAttempts=rng.randint(*attempts)))
    return build_runtime_definition(*steps, limits={"maxTransitions": budget})


def generate_large_hub(
    seed, step_count=32, loop_count=40, passed_rate=0.5, forward_rate=0.0, budget=60
):
    """`passed_rate` and `forward_rate` are the shares of stages with each kind of forward edge."""
    rng = random.Random(seed)
    transitions = [{} for _ in range(step_count)]
    for index in range(step_count - 1):
        for outcome, probability in (("passed", passed_rate), ("approved", forward_rate)):
            if rng.random() < probability:
                transitions[index][outcome] = f"s{index + 1}"
    slots = [
        (index, outcome)
        for index in range(step_count)
        for outcome in ("failed", "warning", "a", "b")
    ]
    for index, outcome in rng.sample(slots, loop_count):
        target = max(0, index - rng.randint(0, 8))
        transitions[index][outcome] = {"target": f"s{target}", "maxTransitions": rng.randint(1, 6)}
    stages = [
        build_stage(f"s{index}", on=on, maxAttempts=rng.randint(2, 4))
        for index, on in enumerate(transitions)
    ]
    for stage in rng.sample(stages, step_count // 4):
        stage["maxTransitions"] = rng.randint(2, 8)
    return build_hub_definition(*stages, maxTransitions=budget)


class StateSpace:
    """The complete state space of a graph, without abstraction or pruning."""

    def __init__(self, graph):
        self.graph = graph
        self.successors = {}
        stack = [State.create_initial(graph)]
        while stack:
            state = stack.pop()
            if state not in self.successors:
                results = list_possible_results(graph, state) if state.is_running else []
                self.successors[state] = [
                    (result, advance(graph, state, result)) for result in results
                ]
                stack += [update.state for _, update in self.successors[state]]
        self.completed_states = [state for state in self.successors if state.status == "completed"]

    def count_max_uses(self, edge):
        return max((state.edge_counts[edge.index] for state in self.completed_states), default=0)

    def fold_runs(self, initial_value, fold):
        """Return each reachable state with `fold(value, step, result)` over its attempts."""
        visited, stack = set(), [(State.create_initial(self.graph), initial_value)]
        while stack:
            state, value = pair = stack.pop()
            if pair not in visited:
                visited.add(pair)
                for result, update in self.successors[state]:
                    stack.append((update.state, fold(value, state.step, result)))
        return visited
