import json

from jsonschema import Draft202012Validator

from tests.compile.parsing.samples import WORKFLOW, parse_valid
from tests.support import ROOT, run_kxm


def test_all_schemas_except_common_are_listed():
    schema_names = {path.name.split(".")[0] for path in (ROOT / "schemas").glob("*.json")}
    assert {line.split()[0] for line in run_kxm("schema").stdout.splitlines()} == schema_names - {
        "common"
    }


def test_printed_schema_is_self_contained():
    schema = json.loads(run_kxm("schema", "workflow").stdout)
    validator = Draft202012Validator(schema)
    assert validator.is_valid(parse_valid(WORKFLOW).data)
    assert not validator.is_valid(parse_valid(WORKFLOW.replace("id: plan", "id: Plan")).data)
    assert json.loads(run_kxm("schema", "workflow", "--json").stdout)["jsonSchema"] == schema


def test_unknown_schema_name_is_a_usage_error():
    result = run_kxm("schema", "workflows")
    assert (result.returncode, "did you mean `workflow`?" in result.stderr) == (2, True)
