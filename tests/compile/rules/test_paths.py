"""Transition and path rules, on both planes."""

import random
import subprocess
import sys

import pytest

from kxm_compile.machine import State, advance, list_possible_results
from tests.compile.rules.helpers import COMPLETE_ON_PASS, check_definition, get_codes
from tests.support import (
    COMPLETED,
    FAILED,
    build_hub_definition,
    build_runtime_definition,
    build_stage,
    build_step,
    lower_definition,
    write_files,
)


def check_runtime_steps(*steps, budget=50):
    return check_definition(build_runtime_definition(*steps, limits={"maxTransitions": budget}))


def build_back_edge(target):
    return {"target": target, "maxTransitions": 2}


def test_an_unknown_target_is_not_also_reported_as_unreachable_steps():
    (finding,) = check_runtime_steps(
        build_step("plan", {"passed": "reveiw"}), build_step("review", COMPLETE_ON_PASS, "approval")
    )
    assert (finding.code, finding.help) == ("transition_target_unknown", "did you mean `review`?")
    assert (finding.step, finding.outcome) == ("plan", "passed")


@pytest.mark.parametrize("target", ["terminal", "end", "completed"])
def test_a_terminal_synonym_gets_the_terminal_syntax_as_help(target):
    (finding,) = check_runtime_steps(build_step("plan", {"passed": target}))
    assert "terminalStatus" in finding.help


def test_a_duplicate_id_is_not_also_a_loop_or_an_unreachable_step():
    definition = build_runtime_definition(
        build_step("a", {"passed": "a"}), build_step("a", COMPLETE_ON_PASS)
    )
    assert get_codes(check_definition(definition)) == ["step_id_duplicate"]


def test_a_missing_on_suggests_the_next_step():
    (finding,) = check_runtime_steps(
        {"id": "a", "kind": "approval"}, build_step("b", COMPLETE_ON_PASS)
    )
    assert finding.code == "step_transitions_missing"
    assert "`passed: b`" in finding.help


def test_each_unreachable_group_is_one_finding_at_its_first_step():
    findings = check_runtime_steps(
        build_step("a", COMPLETE_ON_PASS),
        build_step("b", {"passed": "c"}),
        build_step("c", {"passed": "d", "failed": build_back_edge("b")}, "approval"),
        build_step("d", COMPLETE_ON_PASS),
        build_step("e", COMPLETE_ON_PASS),
    )
    assert [(finding.code, finding.data["steps"]) for finding in findings] == [
        ("step_unreachable", ["b", "c", "d"]),
        ("step_unreachable", ["e"]),
    ]


def test_a_closed_loop_is_reported_without_the_path_into_it():
    (finding,) = check_runtime_steps(
        build_step("a", {"passed": "b"}),
        build_step("b", {"passed": "c"}),
        build_step("c", {"passed": build_back_edge("b")}),
    )
    assert (finding.code, finding.data["steps"]) == ("step_cannot_terminate", ["b", "c"])


def test_one_bypass_of_two_required_steps_is_one_finding_with_its_path():
    (finding,) = check_runtime_steps(
        build_step("plan", {"passed": "build"}),
        build_step("build", {"passed": "test", "trivial": "ship"}),
        build_step("test", {"passed": "review"}, "gate"),
        build_step("review", {"passed": "ship"}, "approval"),
        build_step("ship", COMPLETE_ON_PASS),
    )
    assert finding.message.endswith(
        "`test` or `review`: `plan -> build:trivial -> ship -> completed`"
    )
    assert finding.location.key_path == ("steps", 1, "on", "trivial")


def test_a_path_to_a_failed_terminal_is_not_a_bypass():
    assert (
        check_runtime_steps(
            build_step("a", {"passed": "b", "failed": FAILED}),
            build_step("b", COMPLETE_ON_PASS, "gate"),
        )
        == []
    )


@pytest.mark.parametrize(
    ("kind", "code"), [("gate", "required_step_bypass"), ("agent", "verify_must_precede_ready")]
)
def test_a_bypass_of_verify_is_one_finding(kind, code):
    findings = check_runtime_steps(
        build_step("build", {"passed": "verify", "trivial": "ready"}),
        build_step("verify", {"passed": "ready"}, kind),
        build_step("ready", COMPLETE_ON_PASS),
    )
    assert get_codes(findings) == [code]


def test_ready_listed_before_verify():
    findings = check_runtime_steps(
        build_step("ready", {"passed": "verify"}), build_step("verify", COMPLETE_ON_PASS)
    )
    assert get_codes(findings) == ["verify_must_precede_ready"]


def test_the_shortest_path_uses_only_producible_outcomes():
    outcomes = {"passed": "b", "implementation-failure": FAILED, "skipped": COMPLETED}
    steps = (
        build_step("a", outcomes, "gate"),
        build_step("b", {"passed": "c"}),
        build_step("c", COMPLETE_ON_PASS),
    )
    (finding,) = check_runtime_steps(*steps, budget=2)
    assert (finding.code, finding.data) == ("run_cannot_complete", {"budget": 2, "needed": 3})
    assert finding.fix.edits[0].value == 3
    assert check_runtime_steps(*steps, budget=3) == []


def test_hub_default_edges_do_not_count_against_the_budget():
    stages = build_stage("a"), build_stage("b", on={"passed": "c"}), build_stage("c")
    assert check_definition(build_hub_definition(*stages, maxTransitions=1)) == []
    declared_edge_stages = build_stage("a", on={"passed": "b"}), *stages[1:]
    assert get_codes(
        check_definition(build_hub_definition(*declared_edge_stages, maxTransitions=1))
    ) == ["run_cannot_complete"]


def test_an_unreachable_hub_stage_is_a_warning():
    (finding,) = check_definition(
        build_hub_definition(build_stage("a", on={"passed": "$terminal"}), build_stage("b"))
    )
    assert (finding.severity, finding.code, finding.step) == ("warning", "step_unreachable", "b")


def test_a_hub_loop_needs_only_the_overall_budget():
    stages = build_stage("a"), build_stage("b", on={"failed": "a"})
    assert get_codes(check_definition(build_hub_definition(*stages))) == [
        "workflow_cycle_unbounded"
    ]
    assert check_definition(build_hub_definition(*stages, maxTransitions=4)) == []


@pytest.mark.parametrize("target", ["B", "b "])
def test_hub_targets_are_matched_exactly(target):
    (finding,) = check_definition(
        build_hub_definition(build_stage("a", on={"passed": target}), build_stage("b"))
    )
    assert finding.code == "transition_target_unknown"


def test_a_linear_hub_file_is_checked_without_networkx(working_directory):
    path = write_files(
        working_directory, {"hub.json": [build_hub_definition(build_stage("a"), build_stage("b"))]}
    )
    script = (
        "import sys, kxm_compile as k; print(k.validate(sys.argv[1]).ok, 'networkx' in sys.modules)"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", script, path], text=True) == "True False\n"
    )


def find_reachable_steps(graph, start, excluded_step=None):
    seen, pending = set(), [start]
    while pending:
        if (name := pending.pop()) not in seen and name != excluded_step:
            seen.add(name)
            pending += [
                edge.target
                for edge in graph.nodes_by_id[name].edges.values()
                if not edge.terminal_status
            ]
    return seen


def test_runtime_path_rules_match_their_definitions_on_random_graphs():
    rng, seen = random.Random(1), set()
    for _ in range(1500):
        names = list("abcdef")[: rng.randint(1, 6)]
        targets = [*map(build_back_edge, names * 2), COMPLETED, COMPLETED, FAILED]
        outcomes = ("passed", "implementation-failure")
        steps = [
            build_step(
                name,
                {outcome: rng.choice(targets) for outcome in outcomes},
                rng.choice(["agent", "gate"]),
            )
            for name in names
        ]
        graph = lower_definition(build_runtime_definition(*steps)).graph
        reachable = find_reachable_steps(graph, "a")
        terminal_sources = {edge.source for edge in graph.edges if edge.terminal_status}
        completion_sources = {
            edge.source for edge in graph.edges if edge.terminal_status == "completed"
        }
        gates = [name for name in reachable if graph.nodes_by_id[name].kind == "gate"]
        steps_by_code = {}
        for finding in check_runtime_steps(*steps):
            steps_by_code.setdefault(finding.code, set()).update(finding.data["steps"])
        seen |= steps_by_code.keys()
        assert steps_by_code.get("step_unreachable", set()) == set(names) - reachable
        assert steps_by_code.get("required_step_bypass", set()) == {
            gate
            for gate in gates
            if find_reachable_steps(graph, "a", excluded_step=gate) & completion_sources
        }
        nonterminating = {
            name for name in reachable if not find_reachable_steps(graph, name) & terminal_sources
        }
        loop_steps = steps_by_code.get("step_cannot_terminate", set())
        assert loop_steps <= nonterminating
        assert all(find_reachable_steps(graph, name) & loop_steps for name in nonterminating)
    assert len(seen) == 3


def collect_reachable_states(graph):
    seen, pending = set(), [State.create_initial(graph)]
    while pending:
        if (state := pending.pop()) not in seen:
            seen.add(state)
            if state.is_running:
                pending += [
                    advance(graph, state, result).state
                    for result in list_possible_results(graph, state)
                ]
    return seen


def test_hub_warnings_hold_in_every_reachable_state():
    rng, reported_codes = random.Random(2), set()
    for _ in range(400):
        names = list("abcd")[: rng.randint(2, 4)]
        stages = []
        for index, name in enumerate(names):
            targets = [*names[: index + 2], *names[index + 1 : index + 2] * 3, "$terminal"]
            outcomes = [outcome for outcome in ("passed", "failed", "redo") if rng.random() < 0.5]
            stages.append(
                build_stage(
                    name, maxAttempts=2, on={outcome: rng.choice(targets) for outcome in outcomes}
                )
            )
        definition = build_hub_definition(*stages, maxTransitions=rng.randint(1, 3))
        for finding in check_definition(definition):
            reported_codes.add(finding.code)
            states = collect_reachable_states(lower_definition(definition).graph)
            if finding.code == "step_unreachable":
                assert {state.step for state in states}.isdisjoint(finding.data["steps"])
            else:
                assert "completed" not in {state.status for state in states}
    assert reported_codes == {"step_unreachable", "run_cannot_complete"}
