"""Runs all lint rules on the definitions that load."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from kxm_compile.base.work_limit import WorkLimitError, consume_work, limit_work
from kxm_compile.diagnostics.findings import Finding, has_errors
from kxm_compile.lint import work_costs
from kxm_compile.lint.rules import (
    access,
    aliases,
    locks,
    matching,
    outcomes,
    panels,
    payloads,
    project,
    prompts,
    secrets,
    settings,
    stages,
    truncation,
    variables,
)
from kxm_compile.lint.rules.runs import check_runs
from kxm_compile.model.workflow import Workflow
from kxm_compile.pipeline.compiler import CompilationUnit

_SHARED_RULES = (outcomes.check_outcomes, locks.check_lock_usage, prompts.check_instructions)
_RULES = {
    "runtime": (
        *_SHARED_RULES,
        settings.check_runtime,
        panels.check_panels,
        aliases.check_workflow_aliases,
        project.check_steps,
        access.check_retry_loops,
    ),
    "hub": (
        *_SHARED_RULES,
        settings.check_hub,
        stages.check_stages,
        secrets.check_webhook_secrets,
        prompts.check_webhook,
        variables.check_secret_variables,
        matching.check_event,
        matching.check_filter,
    ),
}


def check_unit(unit: CompilationUnit, payload: Mapping[str, Any] | None = None) -> list[Finding]:
    """Return the load findings of `unit`, followed by its lint findings."""
    # The run analysis supersedes the approximate budget check of the load rules.
    analyzed_paths = {workflow.graph.key_path for workflow in unit.workflows}
    findings = [
        finding
        for finding in unit.findings
        if finding.code != "run_cannot_complete"
        or analyzed_paths.isdisjoint([(), finding.location.key_path[:1]])
    ]
    if unit.workflows and unit.workflows[0].webhook:
        findings += _check_hub_workflows(unit.workflows)
    else:
        for workflow in unit.workflows:
            findings += _check_workflow(workflow)
    findings += secrets.check_shared_secrets(unit.workflows)
    if payload is not None:
        findings += payloads.check_sample_payload(unit.workflows, payload)
    if unit.project:
        findings += [
            *aliases.check_project_aliases(unit.project),
            *project.check_project_files(unit.project),
        ]
        findings += prompts.check_agent_instructions(unit.project)
        findings += variables.check_arguments(unit.project)
    if not has_errors(unit.findings):
        for document in unit.documents:
            findings += truncation.check_document(document)
    return findings


def run_local_rules(workflow: Workflow) -> list[Finding]:
    """Return the findings of the rules that need no run analysis."""
    return [finding for rule in _RULES[workflow.graph.plane] for finding in rule(workflow)]


def _check_workflow(workflow: Workflow) -> list[Finding]:
    run_findings = check_runs(workflow)
    return [*_omit_duplicates(run_local_rules(workflow), run_findings), *run_findings]


def _check_hub_workflows(workflows: Sequence[Workflow]) -> list[Finding]:
    """Return the findings of the `workflows` that fit the file's work limit, in order."""
    findings: list[Finding] = []
    finding_units = work_costs.estimate_finding_work(workflows[0].document)
    with limit_work(work_costs.get_work_limit(workflows)):
        for index, workflow in enumerate(workflows):
            try:
                consume_work(work_costs.estimate_rule_work(workflow))
                workflow_findings = _check_workflow(workflow)
                consume_work(finding_units * len(workflow_findings))
            except WorkLimitError:
                return [*findings, work_costs.build_incomplete_warning(workflows[index:])]
            findings += workflow_findings
    return findings


def _omit_duplicates(
    local_findings: list[Finding], run_findings: list[Finding]
) -> Iterator[Finding]:
    """Yield the `local_findings` that the run analysis does not also report, with a trace."""
    reported_loops = {
        (finding.step, finding.outcome)
        for finding in run_findings
        if finding.code == "loop_limit_unusable"
    }
    for finding in local_findings:
        if (
            finding.code != "failure_edge_unused"
            or (finding.step, finding.outcome) not in reported_loops
        ):
            yield finding
