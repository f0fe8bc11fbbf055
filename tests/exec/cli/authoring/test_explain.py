"""`kxm explain`."""

import json

from click.testing import CliRunner

from kxm_compile.catalog import load_rules
from kxm_compile.catalog.codes import load_codes
from kxm_exec.cli.root import kxm as root_command
from tests.support import run_kxm


def test_rule_output_has_the_reason_example_and_repair():
    result = run_kxm("explain", "transition_target_unknown")
    assert result.returncode == 0
    assert result.stdout.startswith("error[transition_target_unknown]: A transition targets")
    example, repair = result.stdout.split("\nRepair\n")
    assert "passed: verfy" in example
    assert "+      passed: verify" in repair


def test_every_rule_can_be_explained():
    for code in load_rules():
        text = CliRunner().invoke(root_command, ["explain", code], catch_exceptions=False).stdout
        assert f"[{code}]" in text
        assert len(text) < 6000, code


def test_index_lists_every_code():
    lines = CliRunner().invoke(root_command, ["explain"]).stdout.splitlines()
    assert [line.split()[0] for line in lines if line.startswith("  ")] == [
        *load_rules(),
        *load_codes(),
    ]
    rule_summaries = json.loads(CliRunner().invoke(root_command, ["explain", "--json"]).stdout)[
        "rules"
    ]
    assert [rule["code"] for rule in rule_summaries] == list(load_rules())


def test_json_output_has_the_rule_fields():
    result = json.loads(
        CliRunner().invoke(root_command, ["explain", "gate_unknown", "--json"]).stdout
    )
    assert (result["ok"], result["command"], result["code"]) == (True, "explain", "gate_unknown")
    assert (result["severity"], result["reportedBy"]) == ("error", "validate")
    assert "gate: tests" in result["example"][0]["text"]
    assert result["repair"][0]["language"] == "diff"


def test_typo_gets_a_suggestion():
    result = run_kxm("explain", "Gate-Unkown")
    assert (result.returncode, result.stdout) == (2, "")
    assert "did you mean `gate_unknown`?" in result.stderr
