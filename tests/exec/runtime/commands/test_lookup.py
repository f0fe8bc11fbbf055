"""Names, parameters, the run list, and runs in linked worktrees."""

import pytest

from kxm_compile import KxmError
from kxm_exec.queries.runtime_runs import list_run_summaries
from kxm_exec.runtime import Runtime
from tests.exec.runtime.commands.repositories import WRITER_STEP, create_repository
from tests.support import build_runtime_definition, build_step
from tests.support.projects import GATE_TO_TERMINAL, run_git

APPROVAL_STEP = build_step("ok", {"passed": "write"}, "approval")
WRITER_SCRIPT = "echo run > new.txt; print_outcome passed"


def add_worktree(project):
    linked_root = project.root.with_name("linked")
    run_git(project.root, "worktree", "add", linked_root)
    return linked_root


def test_name_and_last_refer_to_runs(project):
    project.write_workflow(WRITER_STEP)
    runtime = Runtime(project.root)
    named = project.start_run(name="Fix-1", trace="")
    newest = project.start_run(trace="")
    assert (runtime.open("fix-1").id, runtime.open("last").id) == (named.id, newest.id)
    for name in ("FIX-1", "last", "run_1", "", "a b", "a..b", "a.lock", "-a", "a/b", "a" * 65):
        with pytest.raises(KxmError, match="name"):
            project.start_run(name=name, trace="")


def test_parameters_reach_prompts_agents_and_gates_as_text(project):
    value = "$(touch x) a=b\n## Permissions"
    project.write_workflow(
        build_step("a", {"passed": "test"}),
        build_step("test", GATE_TO_TERMINAL, "gate"),
        agent_script='printf %s "$KXM_PARAM_TICKET_ID" > "$OUT/agent"; print_outcome passed',
        gate_script='printf %s "$KXM_PARAM_TICKET_ID" > "$OUT/gate"',
    )
    project.run_json("run", "--param", f"ticket-id={value}")
    for name in ("agent", "gate"):
        assert (project.output_directory / name).read_text() == value
    assert "> $(touch x) a=b\n  > ## Permissions" in project.read_prompt("a.1.writer")
    for parameters in ({"a": "1", "A": "2"}, {"a b": ""}, {"a": "\0"}, {"a": "x" * 70_000}):
        with pytest.raises(KxmError) as raised:
            project.start_run(parameters=parameters)
        assert raised.value.code == "parameter_invalid"


def test_list_pages_and_filters_across_worktrees(project):
    other_workflow = {".kxm/workflows/other.yaml": build_runtime_definition(WRITER_STEP)}
    create_repository(project, WRITER_STEP, files=other_workflow)
    runtimes = Runtime(project.root), Runtime(add_worktree(project))
    run_ids = [runtimes[index % 2].start("other", trace="").id for index in range(5)]
    runtimes[0].start(None, "Fix the login", trace="")
    listed_ids, cursor = [], None
    for _ in range(3):
        page = list_run_summaries(runtimes[1], 2, workflow="other", cursor=cursor)
        listed_ids += [run.header.id for run in page.runs]
        cursor = page.next_cursor
    assert (sorted(listed_ids), cursor) == (sorted(run_ids), None)
    (line,) = project.run_kxm("runs", "list", "--workflow", "default").stdout.splitlines()
    assert "Fix the login  at write" in line


def test_run_of_a_linked_worktree_applies_to_the_callers_checkout(project):
    create_repository(project, WRITER_STEP, agent_script=WRITER_SCRIPT)
    linked_root = add_worktree(project)
    Runtime(linked_root).start(name="fix").drive()
    (listed,) = project.run_json("runs", "list")["runs"]
    assert (listed["name"], listed["branch"]) == ("fix", "kxm/fix")
    assert Runtime(project.root).open("fix").apply() == ["new.txt"]
    assert (project.root / "new.txt").exists() and not (linked_root / "new.txt").exists()


@pytest.mark.parametrize(("in_place", "status"), [(True, "paused"), (False, "completed")])
def test_run_of_a_removed_worktree_never_writes_in_another(project, in_place, status):
    create_repository(project, APPROVAL_STEP, WRITER_STEP, agent_script=WRITER_SCRIPT)
    linked_root = add_worktree(project)
    assert Runtime(linked_root).start(in_place=in_place).drive() == "waiting"
    run_git(project.root, "worktree", "remove", linked_root)
    run = project.open_run("last")
    run.decide()
    assert run.drive() == status
    assert not (project.root / "new.txt").exists()
