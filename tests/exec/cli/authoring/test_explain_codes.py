"""Every code in the source has a `kxm explain` entry."""

import ast
import json
import re
from collections import defaultdict
from functools import cache

from click.testing import CliRunner

from kxm_exec.cli.root import kxm as root_command
from tests.support import ROOT, run_kxm

# A string is a code if it is passed, assigned or compared to one of these names.
CODE_NAMES = {"code", "reason", "error_code", "reason_code", "unhandled_reason"}
# Codes that reach their use through a tuple, a table, a return value or string formatting.
INDIRECT_CODES = {"audit_escalation", "blocked_uncertain", "github_watch_timeout"}
# The events in the hub's log that require operator action.
INDIRECT_CODES |= {"archive_failed", "retrospective_failed", "store_failed"}
INDIRECT_CODES |= {"request_refused", "webhook_ignored"}


@cache
def parse_sources():
    paths = [*ROOT.glob("kxm_compile/**/*.py"), *ROOT.glob("kxm_exec/**/*.py")]
    return {path.relative_to(ROOT).as_posix(): ast.parse(path.read_bytes()) for path in paths}


def get_name(node):
    """Return the last identifier of `a`, `a.b` or `a["b"]`, or the value of a literal."""
    if isinstance(node, ast.Subscript):
        return get_name(node.slice)
    return getattr(node, "id", None) or getattr(node, "attr", None) or getattr(node, "value", None)


def list_parameters(definition):
    """Return the positional parameter names of a function or class, without `self`."""
    if not isinstance(definition, ast.ClassDef):
        names = [argument.arg for argument in definition.args.posonlyargs + definition.args.args]
        return [name for name in names if name not in ("self", "cls")]
    for member in definition.body:
        if isinstance(member, ast.FunctionDef) and member.name == "__init__":
            return list_parameters(member)
    fields = [member.target.id for member in definition.body if isinstance(member, ast.AnnAssign)]
    # An exception without a constructor inherits that of `KxmError`.
    is_error = any(str(get_name(base)).endswith("Error") for base in definition.bases)
    return ["code"] if is_error else fields


def find_code_positions(trees):
    """Return, by callable name, the positions of its parameters that take a code."""
    positions = defaultdict(set)
    for tree in trees:
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                for index, name in enumerate(list_parameters(node)):
                    if name in CODE_NAMES:
                        positions[node.name].add(index)
    return positions


def pair_names_with_values(node, code_positions):
    """Yield each name that `node` binds or compares, with the expression on the other side."""
    match node:
        case ast.Call():
            for index in code_positions.get(get_name(node.func), ()):
                yield from (("code", argument) for argument in node.args[index : index + 1])
            if get_name(node.func) in ("get", "pop") and len(node.args) == 2:
                yield get_name(node.args[0]), node.args[1]
        case ast.keyword():
            yield node.arg, node.value
        case ast.arguments():
            parameters = zip(reversed(node.args), reversed(node.defaults), strict=False)
            yield from ((parameter.arg, default) for parameter, default in parameters)
        case ast.Assign(targets=[ast.Tuple() as targets], value=ast.Tuple() as values):
            yield from zip(map(get_name, targets.elts), values.elts, strict=False)
        case ast.Assign(targets=[ast.Name(id=name)], value=ast.Constant(value=str(value))) if (
            "_" in name and name == value.upper()
        ):
            yield "code", node.value  # As in `CHECKOUT_BUSY = "checkout_busy"`.
        case ast.Assign():
            yield get_name(node.targets[0]), node.value
        case ast.Compare():
            yield get_name(node.left), node.comparators[0]
        case ast.Dict():
            yield from zip(map(get_name, node.keys), node.values, strict=True)
        case ast.Match():
            yield from ((get_name(node.subject), case.pattern) for case in node.cases)


def list_literals(node):
    match node:
        case ast.Constant(value=str(value)) if re.fullmatch(r"[a-z]+(_[a-z0-9]+)*", value):
            return [value]
        case ast.IfExp():
            return list_literals(node.body) + list_literals(node.orelse)
        case ast.BoolOp() | ast.Tuple() | ast.MatchValue() | ast.MatchOr():
            return [value for child in ast.iter_child_nodes(node) for value in list_literals(child)]
    return []


def collect_codes(sources):
    """Return the location of each code in `sources`, which maps file names to syntax trees."""
    code_positions = find_code_positions(sources.values())
    locations = {}
    for file_name, tree in sources.items():
        for node in ast.walk(tree):
            for name, value in pair_names_with_values(node, code_positions):
                if name in CODE_NAMES:
                    locations |= dict.fromkeys(list_literals(value), f"{file_name}:{value.lineno}")
    return locations


def run_explain(*arguments):
    return json.loads(CliRunner().invoke(root_command, ["explain", "--json", *arguments]).stdout)


def test_every_code_in_the_source_is_explained():
    index = run_explain()
    explained = {entry["code"] for entry in index["rules"] + index.get("codes", [])}
    locations = collect_codes(parse_sources()) | dict.fromkeys(INDIRECT_CODES, "indirect")
    missing = {code: location for code, location in locations.items() if code not in explained}
    assert missing == {}, "add these to kxm_compile/catalog/codes/*.toml"


def test_every_entry_is_used_in_the_source():
    # This also fails if a refactoring hides codes from `collect_codes`.
    explained = {entry["code"] for entry in run_explain()["codes"]}
    assert explained - collect_codes(parse_sources()).keys() - INDIRECT_CODES == set()


def test_entry_has_a_summary_and_the_next_action():
    process = run_kxm("explain", "budget_edge")
    assert process.returncode == 0
    summary, action = process.stdout.split("\n\nNext action: ")
    assert "`maxTransitions`" in summary
    assert " ".join(action.split()) == run_explain("budget_edge")["action"]


def test_code_with_two_entries_prints_both():
    output = run_kxm("explain", "invalid_json").stdout
    assert output.startswith("error[invalid_json]")
    assert "invalid_json (Hub errors)" in output


def test_typo_in_a_run_reason_gets_a_suggestion():
    assert "did you mean `budget_edge`?" in run_kxm("explain", "budget-egde").stderr
