"""Start-up imports and import cycles. `make check` enforces the layers."""

import subprocess
import sys

import grimp
import networkx
import pytest

from tests.support import ROOT

SLOW_LIBRARIES = {
    "aiohttp",
    "graphviz",
    "jinja2",
    "jsonschema",
    "jsonschema_rs",
    "lark",
    "networkx",
    "yaml",
}


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        (["--help"], set()),
        (["gate", "--help"], set()),
        (["runs", "list"], set()),
        (["gate", "validate"], {"jsonschema_rs", "networkx", "yaml"}),
        (["run", "--simulated"], {"jsonschema_rs", "networkx", "yaml"}),
    ],
)
def test_a_command_imports_only_the_libraries_that_it_needs(args, expected):
    command = [sys.executable, "-X", "importtime", "-m", "kxm_exec", *args]
    result = subprocess.run(command, cwd=ROOT / "examples/repair", capture_output=True, text=True)
    assert result.returncode == 0
    imported_modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert imported_modules & SLOW_LIBRARIES == expected


def test_only_the_executor_imports_effectful_libraries():
    graph = grimp.build_graph("kxm_compile", include_external_packages=True, cache_dir=None)
    assert "networkx" in graph.modules
    assert not graph.modules & {"kxm_exec", "aiohttp", "http", "socket", "sqlite3", "subprocess"}


def test_no_module_is_part_of_an_import_cycle():
    graph = grimp.build_graph("kxm_compile", "kxm_exec", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert list(networkx.simple_cycles(networkx.DiGraph(imports))) == []
