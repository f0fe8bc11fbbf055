import re
import sys
from itertools import combinations
from xml.etree import ElementTree

import pytest

from kxm_compile import KxmError, UsageError, load, render, simulate
from kxm_compile.drawing.diagram import build_diagram
from kxm_compile.drawing.layout import compute_layout
from kxm_compile.drawing.stamps import find_outdated_svgs
from tests.support import (
    COMPLETED,
    EXAMPLES,
    FAILED,
    build_hub_definition,
    build_runtime_definition,
    build_stage,
    build_step,
    lower_definition,
    write_files,
)

REVIEWED_PATH = EXAMPLES / "repair/.kxm/workflows/reviewed.yaml"
SPECIAL_NAMES = [
    '<plan> & "ship"',
    "ci:linux",
    "end",
    "graph",
    "a\\N\\",
    "&amp; *x* `y` #35;",
    "界 😀",
]


def extract_svg_texts(svg):
    elements = ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")
    return [element.text for element in elements]


def build_branching_workflow():
    """Return a workflow whose main path differs from the step order, with a bypass and a loop."""
    return lower_definition(
        build_runtime_definition(
            build_step("a", {"passed": "b", "trivial": "test", "failed": FAILED}),
            build_step("b", {"passed": "test"}),
            build_step("test", {"passed": "ship", "implementation-failure": "repair"}, "gate"),
            build_step(
                "repair", {"passed": {"target": "test", "maxTransitions": 2}, "failed": FAILED}
            ),
            build_step("ship", {"passed": COMPLETED, "rejected": {"target": "a"}}, "approval"),
        )
    )


def test_diagram_labels_steps_loops_limits_and_terminals():
    labels = extract_svg_texts(render(load(REVIEWED_PATH)))
    assert {"plan", "review", "approve", "implement", "verify", "ci"} <= set(labels)
    assert {"↺ implementation-failure (max 2)", "✓ completed", "✗ failed", "⊘ cancelled"} <= set(
        labels
    )


def test_node_kinds_differ_without_color():
    source = render(load(REVIEWED_PATH), "dot").decode()
    nodes = re.findall(r"^\tn\d \[.*", source, re.MULTILINE)
    assert len({tuple(re.findall(r'(?:shape|style)=("[^"]*"|\w+)', node)) for node in nodes}) == 5


@pytest.mark.parametrize("workflow", [load(REVIEWED_PATH), build_branching_workflow()])
def test_main_path_is_straight_and_nothing_overlaps(workflow):
    layout = compute_layout(build_diagram(workflow.graph))
    nodes = [workflow.graph.nodes_by_id[step] for step in simulate(workflow).path]
    path = [layout.boxes[f"n{node.index}"] for node in nodes]
    assert {bounds.x for bounds in path} == {0}
    assert [bounds.y for bounds in path] == sorted(bounds.y for bounds in path)
    label_bounds = [line.label for line in layout.lines.values() if line.label.height]
    for first, second in combinations(
        [*layout.boxes.values(), *layout.badges.values(), *label_bounds], 2
    ):
        assert abs(first.x - second.x) >= (first.width + second.width) / 2 or (
            abs(first.y - second.y) >= (first.height + second.height) / 2
        )


def test_user_text_is_rendered_verbatim():
    workflow = lower_definition(
        build_hub_definition(*(build_stage(name, on={name: name}) for name in SPECIAL_NAMES))
    )
    assert {*SPECIAL_NAMES, *(f"↺ {name}" for name in SPECIAL_NAMES)} <= set(
        extract_svg_texts(render(workflow))
    )
    chart = render(workflow, "mermaid").decode()
    titles = re.findall(r'^    n\d+\("([^"<>`*&]*)<br>', chart, re.MULTILINE)
    assert [
        re.sub(r"#(\d+);", lambda match: chr(int(match[1])), title) for title in titles
    ] == SPECIAL_NAMES


def test_control_characters_keep_the_svg_well_formed():
    workflow = lower_definition(
        build_hub_definition(build_stage("a\x00\x1b\nb\uffff"), id="--><\x07")
    )
    assert {r"a\x00\x1b\nb\uffff", r"--><\x07"} <= set(extract_svg_texts(render(workflow)))


def test_trace_is_also_shown_in_labels():
    labels = extract_svg_texts(render(load(REVIEWED_PATH), trace="verify:implementation-failure*3"))
    assert "↺ implementation-failure (max 2, taken twice)" in labels
    assert "ran 3 times · ✗ failed: budget_edge" in labels


def test_largest_and_densest_workflow_renders():
    def build_transitions(index):
        back_edges = {
            f"redo{loop_index}": {"target": f"s{loop_index * index // 6}", "maxTransitions": 1}
            for loop_index in range(6)
        }
        return {
            "passed": f"s{index + 1}" if index < 127 else COMPLETED,
            "failed": FAILED,
            **back_edges,
        }

    workflow = lower_definition(
        build_runtime_definition(
            *(build_step(f"s{index}", build_transitions(index)) for index in range(128))
        )
    )
    assert extract_svg_texts(render(workflow)).count("✗ failed") == 128


def test_png_renders_without_stderr_output(capfd):
    assert render(build_branching_workflow(), "png").startswith(b"\x89PNG")
    assert capfd.readouterr().err == ""


def test_mermaid(snapshot):
    assert render(load(REVIEWED_PATH), "mermaid").decode() == snapshot


def test_missing_graphviz_raises_an_installation_hint(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    with pytest.raises(KxmError, match="install Graphviz"):
        render(build_branching_workflow())


def test_mermaid_labels_produce_no_formula_or_icon():
    chart = render(
        lower_definition(build_hub_definition(build_stage("a", label="$$x fa:fa-car"))), "mermaid"
    ).decode()
    assert "#36;<b></b>#36;x fa#58;<b></b>fa-car" in chart


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        (r"Build C:\new\name", "Build C#58;#92;<b></b>new#92;<b></b>name"),
        ("a   b", "a \u00a0\u00a0b"),
        ("direction LR", "direction#32;LR"),
        ("\ufb02°amp¶ß", "#64258;<b></b>°amp#182;<b></b>ß"),
    ],
)
def test_mermaid_labels_contain_no_sequence_that_it_interprets(label, expected):
    workflow = lower_definition(
        build_hub_definition(build_stage("a", label=label, on={label: "$terminal"}))
    )
    chart = render(workflow, "mermaid").decode()
    assert f'n0("{expected}<br>' in chart
    assert f'|"{expected}' in chart
    assert label in [text.replace("\u00a0", " ") for text in extract_svg_texts(render(workflow))]


def test_an_arrow_counts_the_outcomes_that_it_cannot_list():
    stage = build_stage("a", on={f"outcome-{index}": "a" for index in range(100)})
    texts = extract_svg_texts(render(lower_definition(build_hub_definition(stage))))
    assert "↺ outcome-63" in texts and "↺ outcome-64" not in texts and "… 36 more" in texts


def test_long_outcome_is_truncated():
    workflow = lower_definition(
        build_hub_definition(build_stage("a", on={"k" * 30_000: "$terminal"}))
    )
    assert "k" * 128 + "…" in extract_svg_texts(render(workflow))


@pytest.mark.parametrize(
    ("script", "expected"), [("echo '<svg>fake</svg>'", b"fake"), ("false", b"repair")]
)
def test_dot_on_path_is_used_unless_it_fails(tmp_path, monkeypatch, script, expected):
    write_files(tmp_path, {"dot": f"#!/bin/sh\ncat >/dev/null\n{script}\n"})
    (tmp_path / "dot").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    assert expected in render(build_branching_workflow())


def test_taken_loop_is_drawn_above_others_in_its_lane():
    stages = (
        build_stage("a"),
        build_stage("b", on={"first": "a"}),
        build_stage("c", on={"second": "a"}),
    )
    labels = extract_svg_texts(
        render(lower_definition(build_hub_definition(*stages, maxTransitions=5)), trace="b:first")
    )
    assert labels.index("↺ first (taken once)") > labels.index("↺ second")


def test_empty_path_does_not_refresh_the_working_directory(working_directory):
    with pytest.raises(UsageError, match="the path is empty"):
        list(find_outdated_svgs([""]))
