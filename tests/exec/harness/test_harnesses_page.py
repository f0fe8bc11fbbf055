import json
import re

from kxm_exec.harness import parse_reply
from tests.support import ROOT, run_kxm, write_files
from tests.support.hub_commands import invoke_json_command
from tests.support.manual import read_code_fences, read_page

PAGE = read_page("harnesses.md")
BLOCKS = dict(read_code_fences("harnesses.md"))


def test_example_harness_runs_starter_project(working_directory):
    write_files(
        working_directory,
        {".kxm/harnesses.yaml": BLOCKS["yaml"], "agents/fix.py": BLOCKS["python"]},
    )
    invoke_json_command("init", "--harness", "script")
    result = run_kxm("run", "default", "Fix it.")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "read it in plan" in result.stdout
    assert "fixed it in implement" in result.stdout


def test_example_reply_is_parsed():
    reply = parse_reply(BLOCKS["json"])
    assert (reply.evidence, reply.cost) == ({"migration": ("db/004.sql",)}, 0.12)


def test_every_field_and_placeholder_is_documented():
    schema = json.loads((ROOT / "schemas/harnesses.schema.json").read_bytes())
    fields = schema["$defs"]["harness"]["properties"]
    for name in [*fields, *re.findall(r"\{\w+}", fields["argv"]["description"])]:
        assert f"`{name}`" in PAGE
