"""Fuzzes every stage with mutated definitions and projects, which must never cause a crash."""

import json
import random
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

from kxm_compile import LoadError, load, render, simulate, validate
from kxm_compile.diagnostics.document import Document
from kxm_compile.lint import lint
from kxm_compile.machine import State, advance, list_possible_results
from kxm_compile.machine.trace import TraceEntry, format_trace
from kxm_compile.parsing.reader import parse_document
from kxm_compile.reporting.github import render_github
from kxm_compile.reporting.sarif import build_sarif_log
from kxm_compile.reporting.text import render_diagnostics
from tests.compile.parsing.samples import SAMPLES, iter_key_paths
from tests.compile.schema_validation.mutants import generate_mutants
from tests.support import EXAMPLES, write_files

PROJECT_FILES = {
    "project.yaml": "project",
    "gates.yaml": "gates",
    "harnesses.yaml": "harnesses",
    "repo/repo.yaml": "repository",
    "agents/writer.yaml": "agent",
    "roles/reader.yaml": "role",
    "models/script.yaml": "model",
    "workflows/reviewed.yaml": "workflow",
}


def parse_data(content, syntax):
    return parse_document(content, "sample", syntax)[0].data


def generate_shuffled_copies(data, count):
    """Yield copies of `data` with shuffled names and counts, which usually satisfy the schema."""
    rng, original = random.Random(1), Document("", "json", data=data)
    leaf_paths = [path for path in iter_key_paths(data) if type(original.get(*path)) in (str, int)]
    names = [original.get(*path) for path in leaf_paths if path[-1] in ("id", "agent", "key")]
    for _ in range(count):
        copy = Document("", "json", data=json.loads(json.dumps(data)))
        for *parent_path, key in rng.sample(leaf_paths, rng.randint(1, 3)):
            parent = copy.get(*parent_path)
            if isinstance(parent[key], int):
                parent[key] = rng.randint(1, 4)
            elif parent[key] in [*names, "$terminal"]:
                parent[key] = rng.choice(names)
        yield copy.data


def validate_and_render(path):
    """Return the validation report, asserting that every diagnostic is in range and renders."""
    report, lint_report = validate(path), lint(path)
    assert report.ok == all(
        diagnostic.severity != "error" for diagnostic in lint_report.diagnostics
    )
    diagnostics = [*report.diagnostics, *lint_report.diagnostics]
    source_ranges = [diagnostic.source_range for diagnostic in diagnostics]
    source_ranges += [related for diagnostic in diagnostics for related in diagnostic.related]
    for source_range in source_ranges:
        lines = Path(source_range.file).read_text(encoding="utf-8").split("\n")
        assert 1 <= source_range.line <= len(lines)
        max_column = len(lines[source_range.line - 1]) + 1
        assert 1 <= source_range.column <= source_range.end_column <= max_column
    render_diagnostics(diagnostics).encode()
    render_github(diagnostics).encode()
    json.dumps([build_sarif_log(diagnostics), [diagnostic.to_json() for diagnostic in diagnostics]])
    return report


def check_random_run(workflow, rng):
    """Generate a random run, and assert that its trace replays and renders."""
    graph, trace_entries = workflow.graph, []
    state = State.create_initial(graph)
    while state.is_running:
        trace_entries.append(
            TraceEntry(state.step, rng.choice(list_possible_results(graph, state)))
        )
        state = advance(graph, state, trace_entries[-1].result).state
    trace = format_trace(trace_entries)
    run = simulate(workflow, trace)
    assert (run.walk, run.state, run.unused) == (tuple(trace_entries), state, ())
    assert render(workflow, "mermaid", trace=trace).startswith(b"flowchart")
    if rng.random() < 0.1:
        ElementTree.fromstring(render(workflow, "svg", trace=trace))


@pytest.mark.parametrize(("syntax", "schema"), [("yaml", "workflow"), ("json", "hub")])
def test_mutated_definitions_never_crash(working_directory, syntax, schema):
    name, rng, validity_results = f"flow.{syntax}", random.Random(1), set()
    data = parse_data(SAMPLES[syntax].encode(), syntax)
    for mutant in [*generate_mutants(data, schema, 120), *generate_shuffled_copies(data, 60)]:
        write_files(working_directory, {name: mutant})
        report = validate_and_render(name)
        validity_results.add(report.ok)
        if not report.ok:
            with pytest.raises(LoadError):
                load(name)
            continue
        for summary in report.workflows:
            check_random_run(load(name, summary.id), rng)
    assert validity_results == {True, False}


@pytest.mark.parametrize(("name", "schema"), PROJECT_FILES.items())
def test_mutated_projects_never_crash(working_directory, name, schema):
    shutil.copytree(EXAMPLES / "repair", working_directory, dirs_exist_ok=True)
    data = parse_data((working_directory / ".kxm" / name).read_bytes(), "yaml")
    rng = random.Random(1)
    shuffled_copies = generate_shuffled_copies(data, 25) if schema == "workflow" else ()
    for mutant in [*generate_mutants(data, schema, 12), *shuffled_copies]:
        write_files(working_directory / ".kxm", {name: mutant})
        if validate_and_render(".").ok:
            check_random_run(load(".", "reviewed"), rng)
