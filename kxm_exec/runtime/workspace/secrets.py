"""Reads the secrets that steps are granted, and masks their values."""

from __future__ import annotations

import os
from collections.abc import Callable

from kxm_compile.model.graph import Graph, Node, SecretGrant
from kxm_compile.model.project import AgentDefinition


def get_source_variable(grant: SecretGrant) -> str:
    """Return the name of the environment variable that holds the value of `grant`."""
    return f"KXM_SECRET_{grant.ref.upper().replace('-', '_')}"


def get_granted_variables(node: Node, agent: AgentDefinition | None = None) -> dict[str, str]:
    """Return the secret variables for a process of `node`. The agent's grant may name them."""
    agent_variables = {grant.ref: grant.variable for grant in agent.secrets} if agent else {}
    variables = {}
    for grant in node.secrets:
        source_variable = get_source_variable(grant)
        if value := os.environ.get(source_variable):
            variables[grant.variable or agent_variables.get(grant.ref) or source_variable] = value
    return variables


def get_secret_values(graph: Graph) -> list[str]:
    """Return the secrets of all steps, since one step can store a value that the next prints."""
    grants = [grant for node in graph.nodes for grant in node.secrets]
    values = {os.environ.get(get_source_variable(grant), "") for grant in grants}
    return sorted(values - {""})


def mask_run_secrets(text: str, graph: Graph) -> str:
    """Return `text` with every secret of `graph` masked."""
    secret_values = get_secret_values(graph)
    if not secret_values:
        return text
    from kxm_exec.process import mask_secrets

    return mask_secrets(text, secret_values)


def build_name_restorer(node: Node, graph: Graph) -> Callable[[str], str]:
    """Return a function that unmasks declared names, such as `test-log` under the secret `test`."""
    names = (*node.outcomes, *(requirement.key for requirement in node.evidence))
    names_by_masked_form = {mask_run_secrets(name, graph): name for name in names}
    return lambda text: names_by_masked_form.get(text, text)
