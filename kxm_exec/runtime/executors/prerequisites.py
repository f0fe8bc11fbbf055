"""Checks that this machine has what a run or a step needs, and reports all errors at once."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from kxm_compile.base.errors import KxmError, UsageError
from kxm_compile.base.formatting import format_list
from kxm_compile.lint.rules.panels import check_panels
from kxm_compile.model.graph import FAILED, Graph, Node
from kxm_compile.model.project import GATES_FILE, Project
from kxm_compile.model.workflow import Workflow
from kxm_compile.rules.commands import find_destructive_command
from kxm_exec.harness import HarnessCall, PromptContext, render_prompt
from kxm_exec.process import build_child_environment, find_program, read_hub_secret_names
from kxm_exec.runtime.executors.child_environment import list_environment_notes
from kxm_exec.runtime.executors.gate_dependencies import (
    MissingDependency,
    describe_missing_program,
    find_missing_dependencies,
    has_known_dependencies,
    installs_dependencies,
)
from kxm_exec.runtime.policy.execution_history import ExecutionHistory
from kxm_exec.runtime.policy.limits import RunLimits
from kxm_exec.runtime.policy.route_assignment import assign_routes
from kxm_exec.runtime.policy.route_recovery import list_fallback_members
from kxm_exec.runtime.workspace.changes import ChangeDetector
from kxm_exec.runtime.workspace.secrets import get_granted_variables, get_source_variable

_FATAL_LINT_CODES = ("evidence_unobtainable", "join_cannot_pass")


def check_prerequisites(
    workflow: Workflow, working_directory: Path, prompt: str = "", setup_argv: Sequence[str] = ()
) -> list[str]:
    """Return the notes for a new run. Raises `run_prerequisites_missing` or `git_failed`.

    What `setup_argv` may install is left to `find_errors_after_setup`.
    """
    project, nodes = workflow.project, workflow.graph.nodes
    assert project
    steps_by_error: dict[str, list[str]] = {}
    notes = list(_find_unpriced_harnesses(workflow, project))
    notes += list_environment_notes(project)
    notes += dict.fromkeys(_find_missing_fallbacks(project, nodes, working_directory))
    for node in nodes:
        errors = list(_check_configuration(project, working_directory, node))
        errors += _check_prompt(project, node, prompt)
        dependencies = []
        if not setup_argv:
            dependencies = _find_gate_dependencies(project, working_directory, node, {})
        for dependency in dependencies:
            message = _describe_dependency(node, dependency)
            if _may_be_provided(project, nodes, node, dependency, prompt):
                notes.append(f"{message}; a step before `{node.id}` must provide it")
            else:
                errors.append(message)
        for error in dict.fromkeys(errors):
            steps_by_error.setdefault(error, []).append(node.id)
    if setup_argv and not find_program(setup_argv[0], working_directory):
        program = describe_missing_program(setup_argv[0]).description
        steps_by_error[f"`workspace.setup` needs {program}"] = [nodes[0].id]
    _raise_errors(workflow, steps_by_error)
    # Planning the workspace reads the main repository, so only the others need this check.
    if any(node.runs_agents for node in nodes) and _has_member_clone(project, working_directory):
        ChangeDetector(project, working_directory).capture_baseline()
    return notes


def check_definition(workflow: Workflow) -> list[str]:
    """Like `check_prerequisites`, without what depends on the machine that executes the steps."""
    assert workflow.project
    steps_by_error: dict[str, list[str]] = {}
    for node in workflow.graph.nodes:
        for error in dict.fromkeys(_find_definition_errors(workflow.project, node)):
            steps_by_error.setdefault(error, []).append(node.id)
    _raise_errors(workflow, steps_by_error)
    return list(_find_unpriced_harnesses(workflow, workflow.project))


def find_errors_after_setup(
    history: ExecutionHistory, project: Project, directory: Path, variables: Mapping[str, str]
) -> list[str]:
    """Return what the gates of `project` lack in a new worktree, whose children get `variables`."""
    errors, nodes = [], history.graph.nodes
    for node in nodes:
        for dependency in _find_gate_dependencies(project, directory, node, variables):
            if not _may_be_provided(project, nodes, node, dependency, history.prompt):
                errors.append(_describe_dependency(node, dependency))
    return list(dict.fromkeys(errors))


def find_step_errors(history: ExecutionHistory, working_directory: Path) -> list[str]:
    """Return the reasons why the current agent or gate step cannot start now."""
    project, node = history.project, history.node
    errors = list(_check_configuration(project, working_directory, node))
    variables = history.workspace_variables
    for dependency in _find_gate_dependencies(project, working_directory, node, variables):
        # A project file that a writer deleted or did not create is a failure that it can fix.
        if not (dependency.file_name and _has_writer_run(history)):
            errors.append(_describe_dependency(node, dependency))
    return [*errors, *_find_unmaskable_secrets(history)]


def _has_member_clone(project: Project, working_directory: Path) -> bool:
    assert project.settings
    paths = {repository.path for repository in project.settings.repositories.values()} - {None, "."}
    return any((working_directory / str(path) / ".git").exists() for path in paths)


def _has_writer_run(history: ExecutionHistory) -> bool:
    nodes = (history.graph.nodes_by_id[attempt.step] for attempt in history.journal.attempts)
    return any(node.runs_agents and node.has_write_access for node in nodes)


def _raise_errors(workflow: Workflow, steps_by_error: dict[str, list[str]]) -> None:
    for finding in check_panels(workflow):
        if finding.code in _FATAL_LINT_CODES:
            steps_by_error[finding.message] = [str(finding.step)]
    if steps_by_error:
        raise _build_prerequisites_error(workflow.graph, steps_by_error)


def _build_prerequisites_error(graph: Graph, steps_by_error: dict[str, list[str]]) -> KxmError:
    lines = [f"`{graph.id}` cannot run here, so no run was created:"]
    lines += [f"  {', '.join(steps)}: {error}" for error, steps in steps_by_error.items()]
    prerequisites = [{"steps": steps, "message": error} for error, steps in steps_by_error.items()]
    return KxmError("run_prerequisites_missing", "\n".join(lines), prerequisites=prerequisites)


def _find_unmaskable_secrets(history: ExecutionHistory) -> Iterator[str]:
    """Yield an error for each unset secret of an earlier step, which a later one could print."""
    for node in history.graph.nodes:
        for grant in node.secrets:
            if not grant.required or os.environ.get(get_source_variable(grant)):
                continue
            attempts = history.journal.attempts
            if any(attempt.step == node.id and attempt.result for attempt in attempts):
                yield (
                    f"the secret `{grant.ref}` of step `{node.id}` is not set, so it cannot be "
                    f"masked in later output: set {get_source_variable(grant)}"
                )


def _find_definition_errors(project: Project, node: Node) -> Iterator[str]:
    if node.runs_agents:
        yield from assign_routes(project, node).errors
    elif node.kind == "gate":
        assert project.gates and node.gate
        gate = project.gates[node.gate]
        if gate.kind == "reserved":
            yield f"gate `{gate.id}` is `reserved`: define its command in {GATES_FILE}"
        elif command := find_destructive_command(gate.argv):
            yield f"gate `{gate.id}` runs `{command}`, which can discard the agents' work"


def _check_configuration(project: Project, working_directory: Path, node: Node) -> Iterator[str]:
    yield from _find_definition_errors(project, node)
    programs_by_owner = {}
    if node.runs_agents:
        for member in assign_routes(project, node).members:
            programs_by_owner[f"harness `{member.harness.name}`"] = member.harness.program
    elif node.kind == "gate":
        assert project.gates and node.gate
        gate = project.gates[node.gate]
        if gate.kind == "command" and not find_destructive_command(gate.argv):
            programs_by_owner[f"gate `{gate.id}`"] = gate.argv[0]
    else:
        return
    for owner, program in programs_by_owner.items():
        if not find_program(program, working_directory):
            yield f"{owner} needs {describe_missing_program(program).description}"
    if programs_by_owner:
        try:
            read_hub_secret_names()
        except UsageError as error:
            yield str(error)
    for grant in node.secrets:
        if grant.required and not os.environ.get(get_source_variable(grant)):
            yield f"the secret `{grant.ref}` is not set: define {get_source_variable(grant)}"


def _get_gate_argv(project: Project, node: Node) -> Sequence[str]:
    return project.gates[node.gate].argv if project.gates and node.gate else ()


def _find_gate_dependencies(
    project: Project,
    working_directory: Path,
    node: Node,
    variables: Mapping[str, str],
) -> list[MissingDependency]:
    # `_check_configuration` reports a missing `argv[0]` and an unreadable hub file.
    argv = _get_gate_argv(project, node)
    if not (argv and has_known_dependencies(argv) and find_program(argv[0], working_directory)):
        return []
    try:
        environment = build_child_environment({**variables, **get_granted_variables(node)})
    except UsageError:
        return []
    return list(find_missing_dependencies(argv, working_directory, environment))


def _describe_dependency(node: Node, dependency: MissingDependency) -> str:
    return f"gate `{node.gate}` needs {dependency.description}"


def _may_be_provided(
    project: Project,
    nodes: Sequence[Node],
    gate_node: Node,
    dependency: MissingDependency,
    prompt: str,
) -> bool:
    """Return whether a step before `gate_node` is expected to install or create `dependency`."""
    earlier_nodes = nodes[: gate_node.index]
    other_gates = [node for node in earlier_nodes if node.gate != gate_node.gate]
    commands = list(filter(None, (_get_gate_argv(project, node) for node in other_gates)))
    if any(map(installs_dependencies, commands)):
        return True
    if commands and dependency.file_name:
        return True  # An earlier gate may be a build.
    writers = [node for node in earlier_nodes if node.runs_agents and node.has_write_access]
    if not writers:
        return False
    task = "\n".join([prompt, *(node.instructions or node.description or "" for node in writers)])
    if dependency.module_name:
        return bool(re.search(rf"\b{re.escape(dependency.module_name)}(\.py\b|/)", task))
    if not dependency.file_name:
        return False
    is_reproduction = any(node.expects_failure for node in nodes if node.gate == gate_node.gate)
    return is_reproduction or Path(dependency.file_name).name in task


def _check_prompt(project: Project, node: Node, prompt: str) -> Iterator[str]:
    """Yield an error for each harness that cannot take the step's prompt as an argument."""
    if not node.runs_agents:
        return
    for member in assign_routes(project, node).members:
        if not member.harness.takes_prompt_argument:
            continue
        context = PromptContext(
            agent=member.agent.id,
            step=node.id,
            attempt=1,
            max_attempts=node.max_attempts,
            outcomes=[*node.edges, FAILED],
            writes=member.can_write,
            purpose=member.agent.purpose,
            agent_instructions=member.agent.instructions,
            instructions=node.instructions or node.description,
            request=prompt,
            repositories=node.repositories,
            evidence=node.evidence,
        )
        call = HarnessCall(writes=member.can_write)
        if error := member.harness.find_prompt_error(call, render_prompt(context)):
            yield error


def _find_missing_fallbacks(
    project: Project, nodes: Sequence[Node], working_directory: Path
) -> Iterator[str]:
    for node in nodes:
        for member in list_fallback_members(project, node):
            if not find_program(member.harness.program, working_directory):
                program = describe_missing_program(member.harness.program).description
                yield f"the fallback route `{member.route.model.id}` needs {program}"


def _find_unpriced_harnesses(workflow: Workflow, project: Project) -> Iterator[str]:
    limits = RunLimits.from_workflow(workflow)
    if limits.max_cost is None:
        return
    harness_names = {
        member.harness.name
        for node in workflow.graph.nodes
        for member in (*assign_routes(project, node).members, *list_fallback_members(project, node))
        if not (member.harness.reports_cost and member.can_price_in(limits.currency))
    }
    if harness_names:
        yield (
            f"`maxModelCost` may not hold: no cost in {limits.currency} is expected from "
            f"{format_list(sorted(harness_names), 'or')}, and a call without one counts as unpriced"
        )
