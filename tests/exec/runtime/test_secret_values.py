"""A granted secret's value in a run's parameters and files."""

import pytest

from tests.exec.runtime.commands.repositories import create_repository, read_git
from tests.support import build_step
from tests.support.projects import TO_TERMINAL, WRITE_ACCESS, build_agent

SECRET = "deploy-key-0123456789"
GRANTS = [{"ref": "deploy"}]


@pytest.fixture(autouse=True)
def _write_workflow(project, monkeypatch):
    monkeypatch.setenv("KXM_SECRET_DEPLOY", SECRET)
    create_repository(
        project,
        build_step("code", TO_TERMINAL, repositories=WRITE_ACCESS, secrets=GRANTS),
        agent_script="""
        touch clean
        for name in ignored "my config"; do echo "key=$KXM_SECRET_DEPLOY" > "$name"; done
        print_outcome passed
        """,
        files={".kxm/agents/writer.yaml": build_agent(secrets=GRANTS), ".gitignore": "ignored"},
    )


def test_a_parameter_with_a_secret_is_rejected_instead_of_altered(project):
    result = project.run_kxm("run", "--param", f"url=https://{SECRET}@host")
    assert (result.returncode, project.calls) == (2, [])
    assert "`url` contains the value of a secret" in result.stderr and SECRET not in result.stderr


def test_a_new_file_with_a_secret_stays_off_the_branch(project):
    notes = project.run_json("run", "--name", "job")["run"]["notes"]
    assert "a secret was written to `my config`; that change is kept off `kxm/job`" in notes
    assert SECRET not in read_git(project.root, "log", "--branches", "--patch")
    assert project.run_json("runs", "prune", "--older-than", "0s")["kept"]
    assert "my config" in project.run_json("runs", "apply", "job")["applied"]


@pytest.mark.parametrize(("last_script", "expected"), [("true", "1"), ("echo 0 > lines.txt", "0")])
def test_a_tracked_file_keeps_its_version_while_it_has_a_secret(project, last_script, expected):
    writer = {"repositories": WRITE_ACCESS, "secrets": GRANTS}
    create_repository(
        project,
        build_step("leak", {"passed": "last"}, **writer),
        build_step("last", TO_TERMINAL, **writer),
        agent_script=f"""
        case $KXM_STEP in leak) echo {SECRET} > lines.txt;; last) {last_script};; esac
        echo $KXM_STEP >> steps.txt; git add -A; print_outcome passed
        """,
        files={".kxm/agents/writer.yaml": build_agent(secrets=GRANTS)},
    )
    run = project.start_run(name="job")
    assert run.drive() == "completed"
    assert len([note for note in run.history.notes if "secret" in note]) == 1
    assert SECRET not in read_git(project.root, "log", "--branches", "--patch")
    assert read_git(project.root, "show", "kxm/job:lines.txt").split()[0] == expected
    assert read_git(project.root, "show", "kxm/job:steps.txt") == "leak\nlast"
