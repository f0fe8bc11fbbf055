"""Statistics across a rename, and their percentages."""

import json
from contextlib import closing

import pytest

from kxm_exec.base.units import format_percentage
from tests.support.projects import ScriptedProject
from tests.support.random_runs import drive_run, write_repair_project


def test_runs_before_a_rename_count_under_the_new_ids(tmp_path):
    with closing(ScriptedProject(tmp_path)) as project:
        drive_run(write_repair_project(project))
        path = project.root / ".kxm/workflows/default.yaml"
        workflow = json.loads(path.read_text().replace('"verify"', '"check"'))
        workflow["steps"][1]["aliases"] = ["verify"]
        path.with_stem("ship").write_text(json.dumps(workflow | {"aliases": ["default"]}))
        path.unlink()
        for arguments in ([], ["ship"], ["default"]):
            (statistics,) = project.run_json("runs", "stats", *arguments)["workflows"]
            assert (statistics["workflow"], statistics["runs"]) == ("ship", 1)
            assert [step["step"] for step in statistics["steps"]] == ["implement", "check"]


@pytest.mark.parametrize(
    ("fraction", "expected"),
    [(0, "0%"), (0.004, "<1%"), (0.5, "50%"), (0.995, ">99%"), (1, "100%")],
)
def test_a_percentage_never_hides_a_rare_event(fraction, expected):
    assert format_percentage(fraction) == expected
