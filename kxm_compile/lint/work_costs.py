"""Lint's work limit for one hub file, and the cost of the work that the analysis does not count."""

from __future__ import annotations

from collections.abc import Sequence

from kxm_compile.base.formatting import format_count
from kxm_compile.diagnostics.document import Document
from kxm_compile.diagnostics.findings import Finding, build_warning
from kxm_compile.lint.rules.matching import list_conditions
from kxm_compile.model.workflow import Workflow

MAX_HUB_WORK_UNITS = 1_100_000
_MIN_HUB_WORK_UNITS = 100_000
_PLACEHOLDER_CHARACTERS = "{$%<["


def get_work_limit(workflows: Sequence[Workflow]) -> int:
    """Return the work units for linting the `workflows` of a hub file, less those of loading."""
    load_units = len(workflows[0].document.text) // 70
    for workflow in workflows:
        graph = workflow.graph
        load_units += 40 + 5 * len(graph.edges) + 6 * len(list_conditions(workflow))
        load_units += sum(12 + 3 * len(node.evidence) for node in graph.nodes)
        if load_units > MAX_HUB_WORK_UNITS:
            break
    return max(MAX_HUB_WORK_UNITS - load_units, _MIN_HUB_WORK_UNITS)


def estimate_rule_work(workflow: Workflow) -> int:
    """Return the work units of the local rules on the hub definition `workflow`."""
    assert workflow.webhook
    graph, webhook = workflow.graph, workflow.webhook
    instructions = [node.instructions for node in graph.nodes]
    text = "".join([webhook.prompt_template, webhook.subject or "", *instructions])
    paths = [condition.path for condition in list_conditions(workflow)]
    return (
        60
        + 5 * len(graph.nodes)
        + sum(10 + 2 * len(edge.outcome) for edge in graph.edges)
        + sum(30 + 8 * path.count(".") if path else 3 for path in paths)
        + len(text) // 50
        + 9 * sum(map(text.count, _PLACEHOLDER_CHARACTERS))
        + 4 * webhook.prompt_template.count(".")
    )


def estimate_finding_work(document: Document) -> int:
    """Return the work units of locating and printing one finding, which grow with line length."""
    line_length = len(document.text) // (1 + document.text.count("\n"))
    return 250 + min(line_length, 8_000) // 8 + line_length // 20_000


def build_incomplete_warning(unchecked_workflows: Sequence[Workflow]) -> Finding:
    """Return the warning that the work limit stopped lint at `unchecked_workflows[0]`."""
    graph, document = unchecked_workflows[0].graph, unchecked_workflows[0].document
    return build_warning(
        "check_incomplete",
        f"lint reached its work limit for one file at `{graph.id}`, so it has only validated "
        f"the last {format_count(len(unchecked_workflows), 'definition')}",
        document.locate_value(*graph.key_path, "id"),
        help="lint the remaining definitions in a separate file, or make this one smaller",
    )
