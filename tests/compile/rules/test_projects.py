"""Rules that check a workflow against its project, and the project files."""

import pytest

from kxm_compile import validate
from tests.compile.rules.helpers import (
    COMPLETE_ON_PASS,
    build_agent,
    build_model,
    build_role,
    check_definition,
    get_codes,
    validate_project,
)
from tests.support import build_runtime_definition, build_step, write_files

INVALID_YAML = "schema: [\n"
TWO_ROUTES = {
    "roles/writer": build_role("primary", "second"),
    "models/second": build_model("openai", "gpt", tags=["fast"], aliases=["old"]),
}


def build_final_step(kind="agent", **fields):
    return build_step("build", COMPLETE_ON_PASS, kind, **fields)


def test_an_unknown_agent_is_one_finding(working_directory):
    policy = {"minimumProducers": 1, "eligibleAgents": ["missing"], "acceptedStatuses": ["passed"]}
    step = build_final_step(
        agent="missing",
        assignments={"allowedAgents": ["missing"], "distinctBy": ["model"]},
        repositories={"control": "write"},
        model={"profile": "primary"},
        requiredEvidence=[{"key": "work", "kind": "assignment-result", "producerPolicy": policy}],
    )
    assert get_codes(validate_project(working_directory, step)) == ["agent_unknown"]


def test_one_pass_finds_errors_of_every_family(working_directory):
    findings = validate_project(
        working_directory,
        build_step("a", {"passed": "b"}, agent="missing", repositories={"api": "read"}),
        build_step("b", {"passed": "nowhere"}, "gate", gate="lint"),
        files={"roles/writer": build_role("missing")},
    )
    assert get_codes(findings) == [
        "agent_unknown",
        "gate_unknown",
        "repository_unknown",
        "roster_model_unreadable",
        "transition_target_unknown",
    ]


def test_a_standalone_workflow_skips_the_project_rules():
    step = build_final_step(
        agent="missing", repositories={"api": "write"}, model={"profile": "any"}
    )
    assert check_definition(build_runtime_definition(step, coordinator="nobody")) == []


@pytest.mark.parametrize(
    "name", ["project", "gates", "agents/writer", "roles/writer", "models/primary", "repo/repo"]
)
def test_an_invalid_file_causes_no_further_findings(working_directory, name):
    first_step = build_step(
        "a",
        {"passed": "build"},
        repositories={"control": "write"},
        model={"tag": "main"},
        assignments={"distinctBy": ["provider"]},
    )
    files = {
        "models/primary": build_model("anthropic", "sonnet", tags=["main"]),
        name: INVALID_YAML,
    }
    assert get_codes(
        validate_project(working_directory, first_step, build_final_step("gate"), files=files)
    ) == ["invalid_yaml"]


def test_the_default_coordinator_may_be_the_planner(working_directory):
    validate_project(working_directory)
    agents = working_directory / ".kxm" / "agents"
    (agents / "coordinator.yaml").rename(agents / "planner.yaml")
    assert validate(working_directory).diagnostics == ()
    (agents / "planner.yaml").unlink()
    assert get_codes(validate(working_directory).diagnostics) == ["coordinator_unknown"]


def test_an_alias_does_not_put_an_agent_in_its_pool(working_directory):
    findings = validate_project(
        working_directory,
        build_final_step(agent="implementer", assignments={"allowedAgents": ["writer"]}),
    )
    assert get_codes(findings) == ["deprecated_alias", "primary_agent_ineligible"]


@pytest.mark.parametrize(
    ("agent_fields", "expected"),
    [
        ({}, ["repository_scope_expansion"]),
        ({"defaultRepositoryAccess": "write"}, []),
        ({"repositories": {"control": "read"}}, []),
        (
            {"defaultRepositoryAccess": "write", "repositories": {"control": "none"}},
            ["repository_scope_expansion"],
        ),
        ({"repositories": {"contrl": "read"}}, ["repository_unknown"]),
    ],
)
def test_every_agent_in_the_pool_needs_the_access(working_directory, agent_fields, expected):
    pool = {"allowedAgents": ["writer", "tester"]}
    step = build_final_step(assignments=pool, repositories={"control": "read"})
    assert (
        get_codes(
            validate_project(
                working_directory, step, files={"agents/tester": build_agent(**agent_fields)}
            )
        )
        == expected
    )


@pytest.mark.parametrize(
    ("agent_tools", "step_tools", "expected_message"),
    [
        ({"allow": ["a", "b"], "deny": ["c"]}, {"allow": ["a"], "deny": ["c", "b"]}, None),
        ({"preset": "read-only"}, {"preset": "read-only", "deny": ["a"]}, None),
        (None, {"deny": ["a"]}, "no `tools` to restrict"),
        ({"preset": "read-only"}, {"deny": ["a"]}, "presets differ"),
        ({"allow": ["a"]}, {"preset": "read-only"}, "presets differ"),
        ({"preset": "read-only"}, {"preset": "read-only", "allow": ["a"]}, "does not allow `a`"),
        ({"deny": ["a"]}, {"allow": ["a"]}, "denies `a`"),
        ({"deny": ["a", "b"]}, {"deny": ["a"]}, "`deny` omits `b`"),
        ({"allow": ["a"], "deny": ["a"]}, None, "both allowed and denied"),
    ],
)
def test_a_step_can_only_restrict_tools(
    working_directory, agent_tools, step_tools, expected_message
):
    files = {"agents/writer": build_agent(tools=agent_tools) if agent_tools else build_agent()}
    findings = validate_project(
        working_directory,
        build_final_step(tools=step_tools) if step_tools else build_final_step(),
        files=files,
    )
    assert [expected_message in finding.message for finding in findings] == (
        [True] if expected_message else []
    )


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        ({"profile": "second"}, []),
        ({"tag": "fast"}, []),
        ({"provider": "openai", "model": "gpt"}, []),
        ({"profile": "old"}, ["deprecated_alias"]),
        ({"profile": "spare"}, ["model_selector_incompatible"]),
        ({"profile": "absent"}, ["model_profile_unknown"]),
        ({"tag": "fast", "capabilities": ["vision"]}, ["model_tag_unresolved"]),
    ],
)
def test_a_step_model_filters_its_rosters(working_directory, selector, expected):
    files = TWO_ROUTES | {"models/spare": build_model("xai", "grok")}
    assert (
        get_codes(
            validate_project(working_directory, build_final_step(model=selector), files=files)
        )
        == expected
    )


def test_an_agent_with_no_role_loads_until_a_step_selects_a_model(working_directory):
    files = {"agents/writer": build_agent(role="absent")}
    assert validate_project(working_directory, files=files) == ()
    (finding,) = validate_project(
        working_directory, build_final_step(model={"profile": "primary"}), files=files
    )
    assert finding.code == "model_selector_incompatible"


@pytest.mark.parametrize(
    ("second_model", "dimension", "is_satisfiable"),
    [
        (("openai", "gpt"), "provider", True),
        (("anthropic", "opus"), "provider", False),
        (("anthropic", "opus"), "model", True),
        (("anthropic", "sonnet"), "model", False),
        (("anthropic", "sonnet"), "profile", True),
    ],
)
def test_diversity_is_checked_against_rosters(
    working_directory, second_model, dimension, is_satisfiable
):
    step = build_final_step(assignments={"target": 2, "distinctBy": [dimension]})
    findings = validate_project(
        working_directory, step, files=TWO_ROUTES | {"models/second": build_model(*second_model)}
    )
    assert get_codes(findings) == ([] if is_satisfiable else ["model_diversity_impossible"])


def test_diversity_is_checked_after_model_selection(working_directory):
    step = build_final_step(
        model={"tag": "fast"}, assignments={"target": 2, "distinctBy": ["provider"]}
    )
    assert get_codes(validate_project(working_directory, step, files=TWO_ROUTES)) == [
        "model_diversity_impossible"
    ]


def test_a_fallback_cycle_is_one_finding(working_directory):
    files = {
        f"models/{name}": build_model("openai", name, fallbacks=[{"profile": fallback}])
        for name, fallback in ("ab", "bc", "cb")
    }
    (finding,) = validate_project(working_directory, files=files)
    assert finding.message.endswith("`b -> c -> b`")


@pytest.mark.parametrize(
    ("program", "is_valid"),
    [
        *((name, True) for name in ("make", "/usr/bin/make", "C:/tools/make.exe", "a.b")),
        *((name, False) for name in ("./x", "bin/x", ".", "..", "C:\\tools\\make.exe")),
    ],
)
def test_gate_programs(working_directory, program, is_valid):
    gate = {"kind": "command", "argv": [program], "timeoutMs": 1}
    files = {"gates": {"schema": "kxm.gate-registry.v1", "gates": {"test": gate}}}
    assert get_codes(validate_project(working_directory, files=files)) == (
        [] if is_valid else ["gate_executable_invalid"]
    )


def test_a_destructive_gate_loads(working_directory):
    gate = {"kind": "command", "argv": ["git", "reset", "--hard"], "timeoutMs": 1}
    files = {"gates": {"schema": "kxm.gate-registry.v1", "gates": {"test": gate}}}
    assert validate_project(working_directory, build_final_step("gate"), files=files) == ()


def build_project_file(*repositories):
    fields = {"id": "prj_example", "name": "Example"}
    return {"schema": "kxm.project.v1", **fields, "repositories": repositories}


def test_a_project_needs_a_control_repository(working_directory):
    findings = validate_project(
        working_directory,
        files={"project": build_project_file({"id": "control", "role": "member"})},
    )
    assert get_codes(findings) == ["control_repository_count"]


def test_a_member_repository_must_declare_the_expected_id(working_directory):
    member = {"id": "api", "role": "member", "pathHint": "services/api"}
    repository_file = {
        "schema": "kxm.repository.v1",
        "projectId": "prj_example",
        "repositoryId": "web",
    }
    write_files(working_directory, {"services/api/.kxm/repo/repo.yaml": repository_file})
    (finding,) = validate_project(
        working_directory,
        files={"project": build_project_file({"id": "control", "role": "control"}, member)},
    )
    assert finding.code == "repository_binding_identity_mismatch"
    assert finding.file == "services/api/.kxm/repo/repo.yaml"
