"""A KXM project: the files under `.kxm/` that workflows refer to."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from kxm_compile.base.formatting import format_suggestion
from kxm_compile.diagnostics.document import Document
from kxm_compile.model.aliases import AliasResolver
from kxm_compile.model.graph import Access, ModelSelector, Node, SecretGrant, ToolPolicy

PROJECT_FILE = ".kxm/project.yaml"
GATES_FILE = ".kxm/gates.yaml"
ROUTES_FILE = ".kxm/routes.yaml"
HARNESSES_FILE = ".kxm/harnesses.yaml"
RUNTIME_FILE = ".kxm/runtime.yaml"


class Repository(NamedTuple):
    id: str
    control: bool
    required: bool
    path: str | None
    """Relative to the project root; None if a member repository has no `pathHint`."""


class ProjectSettings(NamedTuple):
    id: str
    name: str
    repositories: Mapping[str, Repository]
    default_workflow: str
    default_harness: str
    max_concurrent_runs: int
    max_run_duration_ms: int | None
    max_agent_time_ms: int | None
    agent_step_timeout_ms: int


class Gate(NamedTuple):
    id: str
    kind: Literal["command", "artifacts-exist", "reserved"]
    argv: tuple[str, ...]
    timeout_ms: int | None
    paths: tuple[str, ...]


class AgentDefinition(NamedTuple):
    id: str
    document: Document
    purpose: str
    instructions: str
    role: str | None
    tools: ToolPolicy | None
    default_access: Access
    repositories: Mapping[str, Access]
    secrets: tuple[SecretGrant, ...]

    def get_max_access(self, repository: str) -> Access:
        """Return the highest access to `repository` that a step may grant this agent."""
        return self.repositories.get(repository, self.default_access)

    def get_tool_policy(self, node: Node) -> ToolPolicy | None:
        """Return the tool policy of `node` if it has one, otherwise the agent's."""
        return node.tools or self.tools

    def can_write(self, node: Node) -> bool:
        """Return whether `node` grants write access and the tool preset is not `read-only`."""
        tools = self.get_tool_policy(node)
        return node.has_write_access and not (tools and tools.preset == "read-only")


class Model(NamedTuple):
    id: str
    document: Document
    harness: str
    name: str
    vendor: str
    status: Literal["admitted", "candidate", "retired"]
    permissions: tuple[str, ...]
    tags: tuple[str, ...]
    capabilities: tuple[str, ...]
    fallbacks: tuple[ModelSelector, ...]


class RosterEntry(NamedTuple):
    route: str
    effort: str | None


class Role(NamedTuple):
    id: str
    document: Document
    permission: Literal["edit", "read-only"]
    roster: tuple[RosterEntry, ...]


class Route(NamedTuple):
    """A model and a reasoning effort with which an agent can run."""

    model: Model
    effort: str | None


class MissingRoute(NamedTuple):
    """The diagnosis of an agent that has no eligible route for a step."""

    code: Literal["agent_role_missing", "agent_route_missing"]
    reason: str
    hint: str


@dataclass(frozen=True, slots=True, eq=False)
class Project:
    """A lowered project. None marks an invalid file, so that no rule reports it as missing."""

    root: Path
    documents: Mapping[str, Document | None]
    """All files except workflows, keyed by path relative to `root`."""
    settings: ProjectSettings | None
    gates: Mapping[str, Gate] | None
    agents: Mapping[str, AgentDefinition | None]
    roles: Mapping[str, Role | None]
    models: Mapping[str, Model | None]
    agent_aliases: AliasResolver
    model_aliases: AliasResolver

    def get_file_data(self, path: str) -> Any:
        """Return the parsed content of the file at `path`, or None if it is missing or invalid."""
        document = self.documents.get(path)
        return document.data if document else None

    def select_models(self, selector: ModelSelector) -> list[Model]:
        """Return the valid models that match `selector`."""
        models = [model for model in self.models.values() if model]
        if selector.profile:
            model_id = self.model_aliases.resolve_id(selector.profile)
            return [model for model in models if model.id == model_id]
        if selector.tag:
            capabilities = set(selector.capabilities)
            return [
                model
                for model in models
                if selector.tag in model.tags and capabilities.issubset(model.capabilities)
            ]
        return [
            model
            for model in models
            if model.vendor == selector.provider and model.name == selector.model
        ]

    def get_role(self, agent_id: str) -> Role | None:
        """Return the agent's role, or None if the agent or the role is missing or invalid."""
        agent = self.agents.get(agent_id)
        return self.roles.get(agent.role) if agent and agent.role else None

    def get_roster(self, agent_id: str, selector: ModelSelector | None = None) -> list[Route]:
        """Return the routes of the agent's role that match `selector`, in order of preference."""
        role = self.get_role(agent_id)
        if not role:
            return []
        models = self.select_models(selector) if selector else self.models.values()
        models_by_id = {model.id: model for model in models if model}
        routes = []
        for entry in role.roster:
            if model := models_by_id.get(self.model_aliases.resolve_id(entry.route)):
                routes.append(Route(model, entry.effort))
        return routes

    def get_eligible_routes(
        self, agent_id: str, selector: ModelSelector | None, requires_write: bool
    ) -> list[Route]:
        """Return the roster's admitted routes; with `requires_write`, only those with `edit`."""
        role = self.get_role(agent_id)
        if not role or (requires_write and role.permission != "edit"):
            return []
        return [
            route
            for route in self.get_roster(agent_id, selector)
            if self.is_admitted(route.model)
            and (not requires_write or "edit" in route.model.permissions)
        ]

    def diagnose_missing_route(self, agent: AgentDefinition, node: Node) -> MissingRoute | None:
        """Return the reason that `agent` has no eligible route in `node`, or None if it has one."""
        if agent.role is None:
            hint = "set `role`; the role's roster lists the models that can run the agent"
            return MissingRoute("agent_role_missing", "it has no `role`", hint)
        if agent.role not in self.roles:
            hint = (
                format_suggestion(agent.role, self.roles) or f"add `.kxm/roles/{agent.role}.yaml`"
            )
            return MissingRoute("agent_role_missing", f"there is no role `{agent.role}`", hint)
        requires_write = agent.can_write(node)
        if self.get_eligible_routes(agent.id, node.model, requires_write):
            return None
        role = self.roles[agent.role]
        models = f"model of the role `{agent.role}`"
        if node.model:
            models += " that matches the step's `model`"
        if requires_write and role and role.permission != "edit":
            reason = f"the step writes, and the role `{role.id}` is read-only"
            hint = "set the role's `permission` to `edit`, or use another agent"
        elif self.get_eligible_routes(agent.id, node.model, requires_write=False):
            reason = f"the step writes, and no admitted {models} has `edit`"
            hint = "add `edit` to the `permissions` of a model in the role's roster"
        else:
            reason = f"no {models} is admitted, by its `status` and `routes.yaml`"
            hint = f"check the role's `roster`, each model's `status` and `{ROUTES_FILE}`"
        return MissingRoute("agent_route_missing", reason, hint)

    def is_admitted(self, model: Model) -> bool:
        """Return whether the model's `status` and `routes.yaml`, if it exists, both admit it."""
        if model.status != "admitted":
            return False
        routes = self.get_file_data(ROUTES_FILE)
        if routes is None:
            return True
        names = {model.name, f"{model.vendor}/{model.name}", f"{model.harness}/{model.name}"}
        is_listed = not names.isdisjoint(routes.get("admitted", ()))
        return is_listed and names.isdisjoint(routes.get("disabled", ()))
