"""Route fallback and retries, with a scripted harness that reports its failure class."""

import json
import signal

import pytest

from kxm_compile import KxmError
from tests.support import build_step, wait_until
from tests.support.projects import (
    TO_TERMINAL,
    WRITE_ACCESS,
    build_harnesses,
    build_model,
    build_panel,
    commit_all,
    get_status_and_reason,
    list_outcomes,
)

BLOCKED = ("blocked_uncertain", "harness_failed")
ON_RATE_LIMIT = {"onError": ["rate_limit"]}
PRELUDE = r"""
echo $KXM_MODEL >> "$OUT/models"
fail() { printf '{"error": {"class": "%s", "message": "try later"}}\n' $1; exit 1; }
"""


def build_role(routes="abc", **fields):
    role = {"schema": "kxm.role.v2", "purpose": "writer", "permission": "edit"}
    return role | {"description": "Works.", "roster": [{"route": id_} for id_ in routes], **fields}


def write_project(project, script, *steps, fallback=None, retry=None, files=None):
    """The models a, b and c are named small, large and other; only c has another vendor."""
    role = build_role(policy={"fallback": fallback}) if fallback is not None else build_role()
    settings = {"schema": "kxm.runtime.v1", "retry": retry or {"maxRetries": 0}}
    project.write_workflow(
        *(steps or [build_step("work", TO_TERMINAL)]),
        agent_script=f"{PRELUDE}{script}; print_outcome passed",
        files={".kxm/roles/writer.yaml": role, ".kxm/runtime.yaml": settings, **(files or {})},
    )


def drive_new_run(project, **options):
    run = project.start_run(**options)
    run.drive()
    return run


def list_models(project):
    return (project.output_directory / "models").read_text().split()


@pytest.mark.parametrize(
    ("error_class", "fallback", "expected_models"),
    [
        ("rate_limit", ON_RATE_LIMIT, ["small", "large"]),
        ("quota", ON_RATE_LIMIT, ["small", "large"]),
        ("transport", ON_RATE_LIMIT, ["small"]),
        ("authentication", ON_RATE_LIMIT, ["small"]),
        ("rate_limit", {}, ["small"]),
        ("rate_limit", None, ["small"]),
        ("rate_limit", ON_RATE_LIMIT | {"maxSwitches": 0}, ["small"]),
    ],
)
def test_the_policy_selects_the_classes_that_switch(
    project, error_class, fallback, expected_models
):
    write_project(project, f"[ $KXM_MODEL = small ] && fail {error_class}", fallback=fallback)
    run = drive_new_run(project)
    assert list_models(project) == expected_models
    assert get_status_and_reason(run) == (("completed", "") if expected_models[1:] else BLOCKED)


def test_a_switch_uses_no_attempt_and_is_shown(project):
    write_project(project, "[ $KXM_MODEL = small ] && fail rate_limit", fallback=ON_RATE_LIMIT)
    output = project.run_kxm("run").stdout
    run = project.open_run()
    assert list_outcomes(run) == ["work:passed"]
    assert "from `a` to `b` (rate_limit)" in output
    assert "from `a` to `b` (rate_limit)" in project.run_kxm("runs", "status", run.id).stdout
    (attempt,) = project.run_json("runs", "status", run.id)["run"]["attempts"]
    assert attempt["switches"] == [
        {"agent": "writer", "from": "a", "to": "b", "reason": "rate_limit"}
    ]


def test_the_chain_has_model_fallbacks_and_the_parent_roster(project):
    files = {
        ".kxm/roles/writer.yaml": build_role(
            "ab", extends="base", policy={"fallback": ON_RATE_LIMIT | {"maxSwitches": 9}}
        ),
        ".kxm/roles/base.yaml": build_role("ce"),
        ".kxm/models/a.yaml": build_model("small", "north", fallbacks=[{"profile": "d"}]),
        ".kxm/models/d.yaml": build_model("spare", "west"),
        ".kxm/models/e.yaml": build_model("old", "west", status="retired"),
    }
    write_project(project, "fail rate_limit", files=files)
    assert get_status_and_reason(drive_new_run(project)) == BLOCKED
    assert list_models(project) == ["small", "spare", "large", "other"]


def test_a_model_fallback_needs_no_role_policy(project):
    files = {".kxm/models/a.yaml": build_model("small", "north", fallbacks=[{"profile": "c"}])}
    write_project(project, "[ $KXM_MODEL = small ] && fail transport", files=files)
    assert (drive_new_run(project).status, list_models(project)) == (
        "completed",
        ["small", "other"],
    )


def test_a_fallback_does_not_share_a_reviewers_vendor(project):
    policy = {"fallback": ON_RATE_LIMIT, "vendorIndependenceRequired": True}
    files = {
        ".kxm/roles/writer.yaml": build_role(policy=policy),
        ".kxm/roles/critic.yaml": build_role("b", purpose="reviewer-arch"),
    }
    write_project(project, "[ $KXM_MODEL = small ] && fail rate_limit", files=files)
    assert (drive_new_run(project).status, list_models(project)) == (
        "completed",
        ["small", "other"],
    )


def test_a_switch_respects_distinct_by(project):
    assignments = {"distinctBy": ["provider"], "maxParallel": 1}
    panel = build_panel("review", TO_TERMINAL, agents=("alpha", "beta"), assignments=assignments)
    fallback = ON_RATE_LIMIT | {"maxSwitches": 5}
    write_project(project, "[ $KXM_AGENT = alpha ] && fail rate_limit", panel, fallback=fallback)
    assert get_status_and_reason(drive_new_run(project)) == BLOCKED
    assert list_models(project) == ["small", "other", "large"]


@pytest.mark.parametrize(("revert", "expected"), [("next_run", "small"), ("never", "large")])
def test_a_switch_lasts_for_the_run_or_for_ever(project, revert, expected):
    steps = build_step("one", {"passed": "two"}), build_step("two", TO_TERMINAL)
    script = "[ $KXM_MODEL = small ] && fail rate_limit"
    write_project(project, script, *steps, fallback=ON_RATE_LIMIT | {"revert": revert})
    drive_new_run(project)
    drive_new_run(project)
    assert list_models(project)[:4] == ["small", "large", "large", expected]


@pytest.mark.parametrize(
    ("in_place", "edit", "expected"),
    [
        (False, "touch partial", "completed"),
        (True, "touch partial", BLOCKED[0]),
        (True, ":", "completed"),
    ],
)
def test_a_writer_switches_only_from_its_starting_files(project, in_place, edit, expected):
    script = f"[ $KXM_MODEL = small ] && {edit} && fail rate_limit; [ -e partial ] && exit 1"
    step = build_step("work", TO_TERMINAL, repositories=WRITE_ACCESS)
    write_project(project, script, step, fallback=ON_RATE_LIMIT)
    commit_all(project.root)
    assert drive_new_run(project, in_place=in_place).status == expected


@pytest.mark.parametrize(("failure_count", "expected"), [(2, ("completed", "")), (3, BLOCKED)])
def test_a_transient_failure_is_retried_a_bounded_number_of_times(project, failure_count, expected):
    script = f'[ $(grep -c . "$OUT/models") -le {failure_count} ] && fail provider_unavailable'
    write_project(project, script, retry={"maxRetries": 2, "initialDelayMs": 1})
    run = drive_new_run(project)
    assert (get_status_and_reason(run), len(list_models(project))) == (expected, 3)


def test_the_retry_timer_survives_a_crash(project, monkeypatch):
    step = build_step("work", TO_TERMINAL, repositories=WRITE_ACCESS)
    retry = {"initialDelayMs": 3_600_000}
    write_project(project, "is_first_call && fail rate_limit", step, retry=retry)
    commit_all(project.root)
    driver = project.spawn_kxm("run")
    wait_until(lambda: project.open_run().reason == "retry_backoff")
    driver.send_signal(signal.SIGKILL)
    driver.wait()
    run, polls = project.open_run(), iter(range(5))
    run.drive(should_stop=lambda: next(polls, None) is None)
    assert len(list_models(project)) == 1
    retry_at_ms = run.history.current_attempt.retry_at_ms
    monkeypatch.setattr("kxm_exec.runtime.engine.driver.now_ms", lambda: retry_at_ms)
    assert (run.drive(), list_outcomes(run)) == ("completed", ["work:passed"])


def test_an_operator_selects_a_route(project):
    files = {".kxm/models/b.yaml": build_model("large", "north", status="retired")}
    write_project(project, "[ $KXM_MODEL = small ] && fail authentication", files=files)
    run = drive_new_run(project)
    for route, expected in (("b", "not admitted"), ("z", "no such model")):
        with pytest.raises(KxmError, match=expected):
            run.drive(recover="retry", route=route)
        options = "--recover", "retry", "--route", route, "--dry-run"
        assert (
            expected in project.run_json("runs", "drive", run.id, *options, exit_code=1)["detail"]
        )
    result = project.run_kxm(
        "runs", "drive", run.id, "--recover", "retry", "--route", "c", "--json"
    )
    assert json.loads(result.stdout)["run"]["status"] == "completed"
    assert list_models(project) == ["small", "other"]


def test_a_retained_route_is_noted_until_an_operator_switches_back(project):
    script = '[ -e "$OUT/recovered" ] || fail rate_limit'
    write_project(project, script, fallback=ON_RATE_LIMIT | {"revert": "never"})
    run = drive_new_run(project)
    assert "role `writer` uses `b` instead of `a`" in project.run_kxm("run", "--dry-run").stdout
    project.create_marker("recovered")
    run.drive(recover="retry", route="a")
    assert "instead of" not in project.run_kxm("run").stdout
    assert list_models(project) == ["small", "large", "small", "small"]
    (path,) = (run.journal.state_path / "routes").iterdir()
    path.write_text("{")
    assert project.run_json("run", exit_code=1)["error"] == "store_damaged"


@pytest.mark.parametrize(("fallback", "is_noted"), [(ON_RATE_LIMIT, True), (None, False)])
def test_a_fallback_is_checked_before_the_run(project, fallback, is_noted):
    harnesses = build_harnesses(reportsCost=True)
    harnesses["harnesses"]["absent"] = {"argv": ["no-such-program"]}
    files = {
        ".kxm/harnesses.yaml": harnesses,
        ".kxm/models/b.yaml": build_model("large", "north", harness="absent"),
        ".kxm/roles/writer.yaml": build_role(policy={"fallback": fallback} if fallback else {}),
    }
    project.write_workflow(build_step("work", TO_TERMINAL), files=files, limits={"maxModelCost": 1})
    output = project.run_kxm("doctor").stdout
    assert "0 errors" in output
    assert ("the fallback route `b` needs the program `no-such" in output) == is_noted
    assert ("no cost in USD is expected from `absent`" in output) == is_noted


def test_the_cost_of_a_failed_call_counts(project):
    write_project(project, """echo '{"error": {"class": "quota"}, "cost": 2.5}'; exit 1""")
    assert drive_new_run(project).history.cost == 2.5


def test_an_unknown_recovery_repeats_nothing(project):
    write_project(project, "fail authentication")
    run = drive_new_run(project)
    with pytest.raises(KxmError, match="invalid recovery `abort`"):
        run.drive(recover="abort")
    assert list_models(project) == ["small"]
