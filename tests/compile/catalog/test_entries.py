"""Runs each catalog entry's example and repair through the command that reports its code.

After a change to one family: `pytest tests/compile/catalog -k FAMILY --snapshot-update`.
"""

import ast
import json
import tomllib
from collections import Counter
from pathlib import Path

import pytest
from click.testing import CliRunner
from syrupy.extensions.amber import AmberSnapshotExtension

from kxm_compile.catalog import load_rules
from kxm_compile.catalog.codes import load_codes
from kxm_compile.catalog.listings import list_arguments, list_failing_files, list_repairs
from kxm_exec.cli.root import kxm
from tests.generated import PAGE_RENDERERS
from tests.support import ROOT

parametrize_by_rule = pytest.mark.parametrize(
    "rule", load_rules().values(), ids=lambda rule: f"{rule.family}-{rule.code}"
)


def create_snapshot_extension(family):
    class FamilySnapshotExtension(AmberSnapshotExtension):
        @classmethod
        def get_location(cls, *, test_location, index):
            return str(Path(__file__).parent / "__snapshots__" / family / "test_entries.ambr")

    return FamilySnapshotExtension


def run_example(rule, example, *options):
    arguments = [*list_arguments(rule, example), *options]
    return CliRunner().invoke(kxm, arguments, env=example.env, catch_exceptions=False).stdout


@parametrize_by_rule
def test_example_reports_its_code(rule, working_directory, snapshot):
    rule.example.write_files(working_directory)
    blocks = run_example(rule, rule.example).split("\n\n")
    prefix = f"{rule.severity}[{rule.code}]"
    matching_blocks = [block for block in blocks if block.startswith(prefix)]
    assert matching_blocks, "\n\n".join(blocks)
    extension_class = create_snapshot_extension(rule.family)
    assert "\n\n".join(matching_blocks) == snapshot(extension_class=extension_class)


@parametrize_by_rule
def test_repair_removes_the_finding(rule, working_directory):
    rule.repair.write_files(working_directory)
    diagnostics = json.loads(run_example(rule, rule.repair, "--json"))["diagnostics"]
    for diagnostic in diagnostics:
        assert diagnostic["code"] != rule.code, diagnostic
        assert diagnostic["severity"] != "error", diagnostic


def test_each_entry_has_listings_and_a_one_line_summary():
    for rule in load_rules().values():
        assert list(list_failing_files(rule)) or rule.example.args != (".",) or rule.example.env, (
            rule.code
        )
        assert list(list_repairs(rule)), rule.code
        assert rule.summary.endswith(".") and "\n" not in rule.summary, rule.code


def test_codes_are_unique():
    files = (ROOT / "kxm_compile" / "catalog").glob("[a-z]*.toml")
    key_counts = Counter()
    for path in files:
        key_counts.update(tomllib.loads(path.read_text(encoding="utf-8")).keys())
    assert [key for key, count in key_counts.items() if count > 1] == ["title"]


def find_emitted_codes(tree):
    """Yield the code literals passed to finding constructors and to helpers that take `code`."""
    constructor_names = {"build_error", "build_warning", "build_note", "build_finding"} | {
        node.name
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef)
        and [argument.arg for argument in node.args.args[:1]] == ["code"]
    }
    for call in ast.walk(tree):
        if isinstance(call, ast.Call) and call.args and isinstance(call.args[0], ast.Constant):
            callees = [call.func.body] if isinstance(call.func, ast.IfExp) else [call.func]
            if any(
                isinstance(callee, ast.Name) and callee.id in constructor_names
                for callee in callees
            ):
                yield call.args[0].value


def test_each_code_in_the_source_has_an_entry():
    sources = [path.read_text(encoding="utf-8") for path in ROOT.glob("kxm_*/**/*.py")]
    trees = [
        ast.parse(source)
        for source in sources
        if "from kxm_compile.diagnostics.findings import" in source
    ]
    emitted = {code for tree in trees for code in find_emitted_codes(tree)}
    assert {"agent_unknown", "step_unreachable", "gate_unknown"} <= emitted
    assert sorted(emitted - load_rules().keys() - load_codes().keys()) == []


@pytest.mark.parametrize("path", PAGE_RENDERERS, ids=lambda path: path.name)
def test_generated_page_is_current(path):
    is_current = path.read_text(encoding="utf-8") == PAGE_RENDERERS[path]()
    assert is_current, "run `python -m tests.generated`"
