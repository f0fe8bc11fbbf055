import pytest

from kxm_compile.base.hub_text import get_utf16_length
from kxm_exec.integrations.github.checks import (
    aggregate_status,
    build_evidence,
    collect_current_checks,
    describe_pending_checks,
    parse_required_names,
)


def build_check(name, conclusion, check_id=1, app_id=1):
    check_status = "completed" if conclusion else "in_progress"
    owner = {"app": {"id": app_id}, "check_suite": {"id": app_id}}
    return {"id": check_id, "name": name, "status": check_status, "conclusion": conclusion, **owner}


def build_status(name, state):
    return {"id": 1, "context": name, "state": state}


@pytest.mark.parametrize(
    ("conclusions", "expected"),
    [
        ("success", "passed"),
        ("failure cancelled timed_out action_required stale startup_failure", "failed"),
        ("neutral skipped unknown_conclusion", "pending"),
    ],
)
def test_only_success_passes(conclusions, expected):
    for conclusion in conclusions.split():
        assert (
            aggregate_status(collect_current_checks([build_check("ci", conclusion)], [], []))
            == expected
        )


@pytest.mark.parametrize(
    ("runs", "statuses", "required", "expected"),
    [
        ([], [], [], "pending"),
        (
            [build_check("ci", "failure", check_id=1), build_check("ci", None, check_id=2)],
            [],
            ["ci"],
            "pending",
        ),
        (
            [build_check("ci", "success", check_id=2), build_check("ci", "failure", check_id=1)],
            [],
            ["ci"],
            "passed",
        ),
        (
            [build_check("ci", "success", check_id=1), build_check("ci", "failure", check_id=2)],
            [],
            ["ci"],
            "failed",
        ),
        (
            [
                build_check("ci", "failure", check_id=1),
                build_check("ci", "success", check_id=2, app_id=2),
            ],
            [],
            ["ci"],
            "failed",
        ),
        ([build_check("ci", "failure"), build_check("lint", None)], [], [], "pending"),
        ([build_check("ci", "failure"), build_check("lint", "skipped")], [], [], "failed"),
        ([build_check("ci", "success"), build_check("lint", "failure")], [], ["ci"], "passed"),
        ([build_check("ci", "success")], [], ["ci", "lint"], "pending"),
        ([build_check("CI", "success")], [], ["ci"], "pending"),
        ([], [build_status("ci", "success")], ["ci"], "passed"),
        ([build_check("ci", "success")], [build_status("ci", "pending")], ["ci"], "pending"),
        ([build_check("ci", "success")], [build_status("ci", "error")], ["ci"], "failed"),
    ],
)
def test_aggregate_status(runs, statuses, required, expected):
    assert aggregate_status(collect_current_checks(runs, statuses, required)) == expected


def test_required_name_may_contain_comma():
    values = ["ci, test (3.12, linux),", r"build\, fast", "ci"]
    assert parse_required_names(values) == ["ci", "test (3.12, linux)", "build, fast"]


def test_evidence_fits_hub_limits_and_retains_failures():
    runs = [build_check(f"job {number}", "success") for number in range(80)]
    runs += [
        build_check("JOB  1", "failure") | {"html_url": "u" * 900},
        build_check("😀" * 100, "failure"),
    ]
    evidence = build_evidence(collect_current_checks(runs, [], []), [])
    assert len(evidence) == 32
    assert evidence["github.check:JOB  1"].startswith("conclusion:failure url:u")
    assert "github.check:job 1" not in evidence
    assert all(get_utf16_length(key) <= 128 and len(text) <= 500 for key, text in evidence.items())


def test_pending_reason_explains_skipped_check():
    text = describe_pending_checks(
        collect_current_checks(
            [build_check("deploy", "skipped"), build_check("ci", "success")], [], []
        )
    )
    assert text.startswith("waiting for deploy (skipped); only `success` passes")
