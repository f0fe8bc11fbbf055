"""Lowers a project's documents to a `Project`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from kxm_compile.diagnostics.document import Document
from kxm_compile.lowering.shared import lower_secrets, lower_selector, lower_tools
from kxm_compile.model.aliases import AliasResolver, IdKind
from kxm_compile.model.project import (
    GATES_FILE,
    PROJECT_FILE,
    AgentDefinition,
    Gate,
    Model,
    Project,
    ProjectSettings,
    Repository,
    Role,
    RosterEntry,
)

T = TypeVar("T")
Documents = Mapping[str, Document | None]


def lower_project(root: Path, documents: Documents) -> Project:
    """Return the project. `documents` is keyed by relative path, with None for an invalid file."""
    settings = documents.get(PROJECT_FILE)
    agents = _lower_directory(documents, "agents", _lower_agent)
    models = _lower_directory(documents, "models", _lower_model)
    return Project(
        root=root,
        documents=documents,
        settings=_lower_settings(settings.data) if settings else None,
        gates=_lower_gates(documents),
        agents=agents,
        roles=_lower_directory(documents, "roles", _lower_role),
        models=models,
        agent_aliases=_build_alias_resolver("agent", agents),
        model_aliases=_build_alias_resolver("model", models),
    )


def _lower_directory(
    documents: Documents, directory: str, lower_document: Callable[[str, Document], T]
) -> dict[str, T | None]:
    prefix = f".kxm/{directory}/"
    definitions = {}
    for path, document in documents.items():
        if path.startswith(prefix):
            name = path.removeprefix(prefix).removesuffix(".yaml")
            definitions[name] = lower_document(name, document) if document else None
    return definitions


def _build_alias_resolver(
    kind: IdKind, definitions: Mapping[str, AgentDefinition | Model | None]
) -> AliasResolver:
    aliases_by_id = {
        name: definition.document.data.get("aliases", ()) if definition else ()
        for name, definition in definitions.items()
    }
    return AliasResolver(kind, aliases_by_id)


def _lower_settings(raw: Any) -> ProjectSettings:
    limits = raw.get("limits", {})
    return ProjectSettings(
        id=raw["id"],
        name=raw["name"],
        repositories={entry["id"]: _lower_repository(entry) for entry in raw["repositories"]},
        default_workflow=raw.get("defaultWorkflow", "default"),
        default_harness=raw.get("defaultHarness", "pi"),
        max_concurrent_runs=limits.get("maxConcurrentRuns", 1),
        max_run_duration_ms=limits.get("maxRunDurationMs"),
        max_agent_time_ms=limits.get("maxAgentTimeMs"),
        agent_step_timeout_ms=limits.get("agentStepTimeoutMs", 3_600_000),
    )


def _lower_repository(raw: Any) -> Repository:
    is_control = raw["role"] == "control"
    path = "." if is_control else raw.get("pathHint")
    return Repository(raw["id"], is_control, raw.get("required", True), path)


def _lower_gates(documents: Documents) -> dict[str, Gate] | None:
    if GATES_FILE not in documents:
        return {}
    if (registry := documents[GATES_FILE]) is None:
        return None
    return {
        name: Gate(
            name,
            raw["kind"],
            argv=tuple(raw.get("argv", ())),
            timeout_ms=raw.get("timeoutMs"),
            paths=tuple(raw.get("paths", ())),
        )
        for name, raw in registry.data["gates"].items()
    }


def _lower_agent(name: str, document: Document) -> AgentDefinition:
    raw = document.data
    return AgentDefinition(
        id=name,
        document=document,
        purpose=raw["purpose"],
        instructions=raw.get("instructions", ""),
        role=raw.get("role"),
        tools=lower_tools(raw.get("tools")),
        default_access=raw.get("defaultRepositoryAccess", "none"),
        repositories=raw.get("repositories", {}),
        secrets=lower_secrets(raw.get("secrets", ())),
    )


def _lower_role(name: str, document: Document) -> Role:
    raw = document.data
    roster = tuple(RosterEntry(entry["route"], entry.get("effort")) for entry in raw["roster"])
    return Role(name, document, raw["permission"], roster)


def _lower_model(name: str, document: Document) -> Model:
    raw = document.data
    return Model(
        id=name,
        document=document,
        harness=raw["harness"],
        name=raw["model"],
        vendor=raw["vendor"],
        status=raw["status"],
        permissions=tuple(raw["permissions"]),
        tags=tuple(raw.get("tags", ())),
        capabilities=tuple(raw.get("capabilities", ())),
        fallbacks=tuple(map(lower_selector, raw.get("fallbacks", ()))),
    )
