"""The examples in docs/running.md run, and its field table covers the workflow schema."""

import ast
import json
import re
import shlex
from pathlib import Path

import pytest

from tests.support import ROOT, build_step, wait_until
from tests.support.manual import read_code_blocks, read_page
from tests.support.projects import TO_TERMINAL

UNQUALIFIED_PARENTS = ("steps", "planHash", "reproOracle")


def read_example(language):
    (example,) = read_code_blocks("running.md", language)
    return example


@pytest.fixture
def manual_project(project):
    files = {".kxm/workflows/ship.yaml": read_example("yaml")}
    return project.write_workflow(
        build_step("a", TO_TERMINAL), agent_script="print_evidence plan 'Add /health.'", files=files
    )


def test_shell_example_runs(manual_project):
    for line in read_example("sh").splitlines():
        if "RUN" in line:
            wait_until(lambda: not manual_project.open_run().is_driven)
            line = line.replace("RUN", manual_project.open_run().id)
        result = manual_project.run_kxm(*shlex.split(line, comments=True)[1:])
        assert result.returncode == (3 if "exit 3" in line else 0), line + result.stderr
    assert result.stdout.count("completed") == 2


def test_python_example_runs(manual_project, monkeypatch):
    monkeypatch.chdir(manual_project.root)
    exec(read_example("python"))
    assert manual_project.calls == ["plan.1.writer", "code.1.writer"]


def walk_fields(schema, root_schema, parent=""):
    """Yield `(parent property name, property name)` for each property in `schema`."""
    if schema.get("$ref", "").startswith("#"):
        definition = root_schema["$defs"][schema["$ref"].split("/")[-1]]
        yield from walk_fields(definition, root_schema, parent)
    for name, subschema in schema.get("properties", {}).items():
        yield parent, name
        yield from walk_fields(subschema, root_schema, name)
    subschemas = schema.get("items"), schema.get("additionalProperties"), *schema.get("oneOf", ())
    for subschema in subschemas:
        if isinstance(subschema, dict):
            yield from walk_fields(subschema, root_schema, parent)


def list_schema_fields():
    """Return the field names as the manual spells them, qualified with the parent if needed."""
    schema = json.loads((ROOT / "schemas/workflow.schema.json").read_bytes())
    fields = set(walk_fields(schema, schema))
    names = set()
    for parent, name in fields:
        is_unambiguous = parent in UNQUALIFIED_PARENTS and ("", name) not in fields
        names.add(name if not parent or is_unambiguous else f"{parent}.{name}")
    return names


def list_documented_fields():
    table = read_page("running.md").partition("## What each field does")[2]
    first_cells = re.findall(r"^\| (`.*?) \|", table, re.MULTILINE)
    return {name for cell in first_cells for name in cell.split("`")[1::2]}


def list_tested_fields():
    names = set()
    for path in Path(__file__).parent.rglob("test_*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "covers_fields":
                names.update(argument.value for argument in node.args)
    return names


def test_each_schema_field_is_documented_and_tested():
    assert list_documented_fields() == list_schema_fields() == list_tested_fields()
