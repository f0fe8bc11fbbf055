"""Checks that steps only restrict their agents' repository, secret and tool permissions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from kxm_compile.base.formatting import format_list, format_suggestion
from kxm_compile.diagnostics.document import Document, KeyPath, Location
from kxm_compile.diagnostics.findings import Finding, build_error
from kxm_compile.model.graph import Access, Node, ToolPolicy
from kxm_compile.model.project import AgentDefinition, Project
from kxm_compile.model.workflow import Workflow

_ACCESS_RANK: Mapping[Access, int] = {"none": 0, "read": 1, "write": 2}
_PRESETS = ("coordinator", "read-only", "workspace-writer", "tests-writer")


def check_step_scopes(workflow: Workflow) -> Iterator[Finding]:
    """Yield an error for each step permission that is invalid or exceeds an agent's."""
    document, project = workflow.document, workflow.project
    for node in workflow.graph.nodes:
        if node.tools:
            yield from _check_tool_conflicts(document, node.key_path, node.tools, node.id)
        if project:
            pool = [agent for name in node.panel.pool if (agent := project.agents.get(name))]
            yield from _check_repository_references(project, document, node.key_path, node.id)
            yield from _check_repository_access(project, document, node, pool)
            yield from _check_secret_grants(document, node, pool)
            if node.tools:
                yield from _check_tool_scope(document, node, node.tools, pool)


def check_agent_scopes(project: Project) -> Iterator[Finding]:
    """Yield errors for unknown repositories and invalid `tools` in agent files."""
    for agent in filter(None, project.agents.values()):
        yield from _check_repository_references(project, agent.document, ())
        if agent.tools:
            yield from _check_tool_conflicts(agent.document, (), agent.tools)
            if (preset := agent.tools.preset) and preset not in _PRESETS:
                yield build_error(
                    "tool_preset_unknown",
                    f"unknown tool preset `{preset}`",
                    agent.document.locate_value("tools", "preset"),
                    help=format_suggestion(preset, _PRESETS),
                )


def _check_repository_references(
    project: Project, document: Document, key_path: KeyPath, step: str | None = None
) -> Iterator[Finding]:
    for name in document.get(*key_path, "repositories") or ():
        if project.settings and name not in project.settings.repositories:
            yield build_error(
                "repository_unknown",
                f"unknown repository `{name}`",
                document.locate_key(*key_path, "repositories", name),
                help=format_suggestion(name, project.settings.repositories),
                step=step,
            )


def _check_repository_access(
    project: Project, document: Document, node: Node, pool: list[AgentDefinition]
) -> Iterator[Finding]:
    known_ids = project.settings.repositories.keys() if project.settings else None
    for name, access in node.repositories.items():
        unauthorized_agents = [
            agent
            for agent in pool
            if _ACCESS_RANK[agent.get_max_access(name)] < _ACCESS_RANK[access]
        ]
        if unauthorized_agents and known_ids is not None:
            # An unknown repository in the step or the agent is reported separately.
            unauthorized_agents = [
                agent for agent in unauthorized_agents if known_ids >= {name, *agent.repositories}
            ]
        if unauthorized_agents:
            yield build_error(
                "repository_scope_expansion",
                f"`{node.id}` requests {access} access to `{name}`, "
                f"which is not granted to {_format_agent_ids(unauthorized_agents)}",
                document.locate_value(*node.key_path, "repositories", name),
                help=f"reduce the access, or add `{name}: {access}` to the agent's `repositories`",
                related=(_locate_max_access(unauthorized_agents[0], name),),
                step=node.id,
            )


def _locate_max_access(agent: AgentDefinition, repository: str) -> Location:
    label = f"`{agent.id}` has `{agent.get_max_access(repository)}` access to `{repository}`"
    if repository in agent.repositories:
        return agent.document.locate_value("repositories", repository, label=label)
    return _locate_agent_field(agent, "defaultRepositoryAccess", label)


def _check_secret_grants(
    document: Document, node: Node, pool: list[AgentDefinition]
) -> Iterator[Finding]:
    for index, grant in enumerate(node.secrets):
        unauthorized_agents = [agent for agent in pool if not _has_secret_grant(agent, grant.ref)]
        if unauthorized_agents:
            yield build_error(
                "secret_scope_expansion",
                f"`{node.id}` requests the secret `{grant.ref}`, which is not granted to "
                f"{_format_agent_ids(unauthorized_agents)}",
                document.locate_value(*node.key_path, "secrets", index, "ref"),
                help=f"remove it, or add `ref: {grant.ref}` to the agent's `secrets`",
                related=(
                    _locate_agent_field(
                        unauthorized_agents[0],
                        "secrets",
                        f"`{unauthorized_agents[0].id}` has no such grant",
                    ),
                ),
                step=node.id,
            )


def _has_secret_grant(agent: AgentDefinition, reference: str) -> bool:
    return any(grant.ref == reference for grant in agent.secrets)


def _check_tool_conflicts(
    document: Document, key_path: KeyPath, tools: ToolPolicy, step: str | None = None
) -> Iterator[Finding]:
    for index, name in enumerate(tools.allow or ()):
        if name in tools.deny:
            deny_path = (*key_path, "tools", "deny", tools.deny.index(name))
            yield build_error(
                "tool_policy_contradiction",
                f"the tool `{name}` is both allowed and denied",
                document.locate_value(*key_path, "tools", "allow", index),
                help="remove it from `allow` or from `deny`",
                related=(document.locate_value(*deny_path, label="denied here"),),
                step=step,
            )


def _check_tool_scope(
    document: Document, node: Node, tools: ToolPolicy, pool: list[AgentDefinition]
) -> Iterator[Finding]:
    """Yield one error per tool policy violation, listing all affected agents."""
    agents_by_violation: dict[tuple[KeyPath, str, str], list[AgentDefinition]] = {}
    for agent in pool:
        for violation in _find_tool_violations(tools, agent.tools):
            agents_by_violation.setdefault(violation, []).append(agent)
    for (relative_path, reason, hint), agents in agents_by_violation.items():
        key_path = (*node.key_path, "tools", *relative_path)
        yield build_error(
            "tool_scope_expansion",
            f"`{node.id}` exceeds the tool policy of {_format_agent_ids(agents)}: {reason}",
            document.locate_value(*key_path) if relative_path else document.locate_key(*key_path),
            help=hint,
            related=(_locate_agent_field(agents[0], "tools", f"the policy of `{agents[0].id}`"),),
            step=node.id,
        )


def _find_tool_violations(
    step_policy: ToolPolicy, agent_policy: ToolPolicy | None
) -> Iterator[tuple[KeyPath, str, str]]:
    """Yield `(key path under tools, reason, hint)` for each violation of `agent_policy`."""
    if agent_policy is None:
        yield (), "the agent has no `tools` to restrict", "move the policy to the agent's file"
        return
    if step_policy.preset != agent_policy.preset and agent_policy.preset in (None, *_PRESETS):
        yield (
            ("preset",) if step_policy.preset else (),
            "the presets differ",
            f"write `preset: {agent_policy.preset}`" if agent_policy.preset else "remove `preset`",
        )
    allowed = step_policy.allow or ()
    for index, name in enumerate(allowed):
        if name in step_policy.deny:
            continue
        if name in agent_policy.deny:
            yield ("allow", index), f"the agent denies `{name}`", "move it to the step's `deny`"
        elif name not in (agent_policy.allow or ()):
            hint = "remove it, or add it to the agent's `allow`"
            yield ("allow", index), f"the agent does not allow `{name}`", hint
    if omitted_tools := [
        name for name in agent_policy.deny if name not in step_policy.deny and name not in allowed
    ]:
        yield (
            (),
            f"its `deny` omits {format_list(omitted_tools)}",
            "repeat the agent's `deny` list here",
        )


def _locate_agent_field(agent: AgentDefinition, field: str, label: str) -> Location:
    """Return the location of `field` in the agent's file, or of `schema` if it is absent."""
    return agent.document.locate_key(
        field if field in agent.document.data else "schema", label=label
    )


def _format_agent_ids(agents: list[AgentDefinition]) -> str:
    return format_list(dict.fromkeys(agent.id for agent in agents))
