"""`kxm simulate`."""

import json
import shlex

from tests.exec.cli.examples import JIRA_DEFINITION
from tests.support import build_hub_definition, build_stage, run_kxm, write_files


def test_attempts_are_printed_and_only_a_completed_run_exits_0(repair_project, snapshot):
    process = run_kxm("simulate", ".", "--trace", "verify:implementation-failure*4")
    assert (process.returncode, process.stdout) == (1, snapshot)
    process = run_kxm("simulate", JIRA_DEFINITION, "--trace", "plan:failed", "--json")
    result = json.loads(process.stdout)
    assert (process.returncode, result["status"], result["reason"]) == (0, "completed", "")
    assert result["path"] == ["reproduce", "plan", "plan", "implement", "checks", "report"]


def test_replay_command_of_a_finding_selects_its_definition(working_directory):
    loop = {"failed": {"target": "a", "maxTransitions": 3}}
    loop_definition = build_hub_definition(
        build_stage("a"), build_stage("b", on=loop), id="my loop", maxTransitions=9
    )
    write_files(
        working_directory, {"hub.json": [build_hub_definition(build_stage("a")), loop_definition]}
    )
    command = run_kxm("lint", "hub.json").stdout.partition("= replay: kxm ")[2].splitlines()[0]
    result = json.loads(run_kxm(*shlex.split(command), "--json").stdout)
    assert (result["workflow"], result["reason"]) == ("my loop", "budget_step_attempts")
