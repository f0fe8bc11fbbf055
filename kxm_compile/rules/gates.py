"""Checks that gate steps reference registered gates and handle the outcomes that gates produce."""

from __future__ import annotations

from collections.abc import Iterator

from kxm_compile.base.formatting import find_closest_match, format_list, format_suggestion
from kxm_compile.diagnostics.document import Document
from kxm_compile.diagnostics.findings import Edit, Finding, Fix, build_error
from kxm_compile.model.graph import Node
from kxm_compile.model.project import GATES_FILE, Project
from kxm_compile.model.workflow import Workflow

_RENAMED_OUTCOMES = {
    "implementation_failure": "implementation-failure",
    "repro_missing": "repro-missing",
}


def check_gate_steps(workflow: Workflow) -> Iterator[Finding]:
    """Yield errors for gate steps with invalid outcomes or an unregistered `gate`."""
    document, project = workflow.document, workflow.project
    gate_steps = [node for node in workflow.graph.nodes if node.kind == "gate"]
    for node in gate_steps:
        yield from _check_renamed_outcomes(document, node)
        yield from _check_impossible_outcomes(document, node)
    if project and gate_steps:
        yield from _check_gate_references(project, document, gate_steps)


def check_gate_registry(project: Project) -> Iterator[Finding]:
    """Yield an error for each gate whose `argv[0]` is a relative path or contains a backslash."""
    registry = project.documents.get(GATES_FILE)
    if not (registry and project.gates):
        return
    for gate in project.gates.values():
        if gate.argv and not _is_bare_or_absolute(program := gate.argv[0]):
            yield build_error(
                "gate_executable_invalid",
                f"gate `{gate.id}` runs `{program}`, "
                "which is neither a program name nor an absolute path",
                registry.locate_value("gates", gate.id, "argv", 0),
                help="write the path with forward slashes"
                if "\\" in program
                else "use a program on PATH and pass the script as an argument: `[sh, ./check.sh]`",
            )


def _is_bare_or_absolute(program: str) -> bool:
    is_bare_name = "/" not in program and program not in (".", "..")
    return "\\" not in program and (is_bare_name or program.startswith("/") or program[1:3] == ":/")


def _check_renamed_outcomes(document: Document, node: Node) -> Iterator[Finding]:
    for old_name, new_name in _RENAMED_OUTCOMES.items():
        if edge := node.edges.get(old_name):
            location = document.locate_key(*edge.key_path)
            has_both_names = new_name in node.edges
            yield build_error(
                "gate_outcome_renamed",
                f"the gate outcome is spelled `{new_name}`, not `{old_name}`",
                location,
                help=f"remove it: the step also declares `{new_name}`"
                if has_both_names
                else f"write `{new_name}`",
                step=node.id,
                outcome=old_name,
                fix=None if has_both_names else Fix((Edit(location, new_name),), safe=False),
            )


def _check_impossible_outcomes(document: Document, node: Node) -> Iterator[Finding]:
    """An extra outcome alone is valid, as is a missing one. Together they indicate a wrong name."""
    declared = {_RENAMED_OUTCOMES.get(outcome, outcome) for outcome in node.edges}
    unhandled = [outcome for outcome in node.outcomes if outcome not in declared]
    impossible = [
        name for name in node.edges if name not in node.outcomes and name not in _RENAMED_OUTCOMES
    ]
    if unhandled and impossible:
        misnamed = find_closest_match(unhandled[0], impossible, cutoff=0.3) or impossible[0]
        gate_description = "a gate with `expect: fail`" if node.expects_failure else "a gate"
        yield build_error(
            "gate_outcome_impossible",
            f"`{node.id}` never produces `{misnamed}`, "
            f"and has no transition for {format_list(unhandled, 'or')}",
            document.locate_key(*node.edges[misnamed].key_path),
            help=f"did you mean `{unhandled[0]}`? {gate_description} produces "
            f"{format_list(node.outcomes, 'or')}",
            step=node.id,
            outcome=misnamed,
        )


def _check_gate_references(
    project: Project, document: Document, gate_steps: list[Node]
) -> Iterator[Finding]:
    if GATES_FILE not in project.documents:
        gate_ids = dict.fromkeys(node.gate for node in gate_steps)
        yield build_error(
            "gate_registry_missing",
            f"step `{gate_steps[0].id}` is a gate, but the project has no `{GATES_FILE}`",
            document.locate_value(*gate_steps[0].key_path, "gate"),
            help=f"add `{GATES_FILE}`, and define {format_list(gate_ids)} in it",
            step=gate_steps[0].id,
        )
    elif (registry := project.documents[GATES_FILE]) and project.gates is not None:
        for node in gate_steps:
            if node.gate and node.gate not in project.gates:
                yield build_error(
                    "gate_unknown",
                    f"unknown gate `{node.gate}`",
                    document.locate_value(*node.key_path, "gate"),
                    help=format_suggestion(node.gate, project.gates),
                    related=(
                        registry.locate_key("gates", label="the project's gates are defined here"),
                    ),
                    step=node.id,
                )
