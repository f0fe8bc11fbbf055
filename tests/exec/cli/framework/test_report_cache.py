"""The result cache of `kxm gate validate` and `kxm lint`."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random
from shutil import copytree

import pytest
from click.testing import CliRunner

from kxm_compile.base import cache_store
from kxm_compile.pipeline import compiler
from kxm_exec.cli.root import kxm
from tests.support import EXAMPLES, build_hub_definition, build_stage, run_kxm, write_files
from tests.support.projects import run_git

SECRET = "0123456789-not-for-the-cache"
IGNORE_FILE = "schema: kxm.lint.v1\nignore:\n  - {code: secret_inline, path: hub.json}\n"
# Each pair has equal lengths, so that an edit keeps the file's size.
REPLACEMENTS = [
    ("maxAttempts: 3", "maxAttempts: 1"),
    ("maxTransitions: 7", "maxTransitions: 2"),
    ("writer", "writex"),
    ("test", "tesx"),
    ("write", "read "),
    ("hub.json", "hux.json"),
    ('"secret"', '"secrex"'),
    ("schema:", "schema;"),
]


@pytest.fixture
def project_root(working_directory):
    copytree(EXAMPLES / "repair", working_directory, dirs_exist_ok=True)
    definition = build_hub_definition(build_stage("work"), secret=SECRET)
    del definition["secretEnv"]
    return write_files(working_directory, {"hub.json": [definition]})


@pytest.fixture
def compiled_ids(monkeypatch):
    """The ids of the Runtime workflows that this process compiles."""
    workflow_ids, compile_workflow = [], compiler.compile_workflow

    def record_call(workflow_id, *arguments):
        workflow_ids.append(workflow_id)
        return compile_workflow(workflow_id, *arguments)

    monkeypatch.setattr(compiler, "compile_workflow", record_call)
    return workflow_ids


def run_command(command):
    result = CliRunner().invoke(kxm, command.split(), catch_exceptions=False)
    return result.exit_code, result.output


def list_cache_files():
    return sorted(Path(os.environ["XDG_CACHE_HOME"]).glob("kxm-toolkit/results/*"))


def replace_text(path, old, new):
    status = path.stat()
    path.write_text(path.read_text().replace(old, new, 1))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def apply_random_change(random, root, original_texts):
    paths = sorted(path for path in root.rglob("*.*") if path.suffix in (".yaml", ".json"))
    path = random.choice(paths)
    new_path = path.with_stem(random.choice(["default", "extra", "writer", "lint"]))
    action = random.choice(["edit", "edit", "add", "delete", "rename", "ignore", "restore"])
    if action == "edit":
        text = path.read_text()
        pairs = [*REPLACEMENTS, *(pair[::-1] for pair in REPLACEMENTS)]
        replace_text(path, *random.choice([pair for pair in pairs if pair[0] in text] or pairs))
    elif action == "add":
        new_path.write_bytes(path.read_bytes())
    elif action == "delete":
        path.unlink()
    elif action == "rename":
        path.replace(new_path)
    elif action == "ignore":
        (root / ".kxm/lint.yaml").write_text(IGNORE_FILE)
    else:
        for path in paths:
            path.unlink()
        write_files(root, original_texts)


@pytest.mark.parametrize("seed", range(4))
def test_cached_and_uncached_results_stay_equal_while_files_change(project_root, seed):
    random = Random(seed)
    paths = [project_root / "hub.json", *project_root.rglob("*.yaml")]
    original_texts = {path: path.read_bytes() for path in paths}
    commands = ["lint . --json", "gate validate .", "lint hub.json .kxm/workflows/default.yaml"]
    results = set()
    for _ in range(16):
        for command in commands:
            expected = run_command(f"{command} --no-cache")
            assert run_command(command) == expected
            results.add(expected)
        apply_random_change(random, project_root, original_texts)
    assert len(results) > 2 * len(commands)


@pytest.mark.parametrize("command", ["gate validate .", "lint .", "lint --staged"])
def test_only_the_edited_workflow_is_compiled_again(project_root, compiled_ids, command):
    write_files(project_root, {".kxm/lint.yaml": IGNORE_FILE})
    run_git(project_root, "init")
    run_git(project_root, "add", ".")
    assert run_command(command) == run_command(command)
    assert compiled_ids == ["default", "reviewed"]
    replace_text(project_root / ".kxm/workflows/default.yaml", "Attempts: 3", "Attempts: 1")
    run_git(project_root, "add", "--renormalize", ".")
    result = run_command(command)
    assert compiled_ids[2:] == ["default"]
    assert result == run_command(f"{command} --no-cache")


def test_an_ignore_file_applies_to_every_cached_file(project_root):
    (project_root / "second.json").write_bytes((project_root / "hub.json").read_bytes())
    assert run_command("lint .")[1].count("[secret_inline]") == 2
    write_files(project_root, {".kxm/lint.yaml": IGNORE_FILE.replace(", path: hub.json", "")})
    assert "[secret_inline]" not in run_command("lint .")[1]


def test_options_are_part_of_the_key(project_root):
    assert "secret_inline" in run_command("lint .")[1]
    assert "secret_inline" not in run_command("lint . --ignore secret_inline")[1]


@pytest.mark.parametrize("command", ["gate validate", "lint"])
def test_a_cached_run_imports_no_compiler_library(project_root, command):
    run_command(command)
    argv = [sys.executable, "-X", "importtime", "-m", "kxm_exec", *command.split()]
    result = subprocess.run(argv, capture_output=True, text=True, check=True)
    modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert modules & {"click", "networkx", "yaml", "jsonschema_rs"} == {"click"}
    assert "kxm_compile.model.graph" not in modules


def test_the_cache_can_be_disabled(project_root, monkeypatch):
    run_command("lint --no-cache")
    run_command("lint --dry-run")
    monkeypatch.setenv("KXM_NO_CACHE", "1")
    run_command("lint")
    assert list_cache_files() == []


def test_secrets_are_checked_on_every_run_and_never_stored(project_root, monkeypatch):
    write_files(project_root, {"other.json": [build_hub_definition(build_stage("work"))]})
    monkeypatch.setenv("START_SECRET", SECRET)
    assert run_command("gate validate --file other.json")[0] == 0
    assert "secret_inline" in run_command("lint .")[1]
    monkeypatch.delenv("START_SECRET")
    assert "secret_unset" in run_command("gate validate --file other.json")[1]
    (path,) = list_cache_files()
    assert SECRET.encode() not in path.read_bytes()
    assert (path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (0o600, 0o700)


def test_a_damaged_file_changes_no_result(project_root):
    expected = run_command("lint .")
    (path,) = list_cache_files()
    content = path.read_bytes()
    for damaged in (b"", content[:-9], content.replace(b"plain text", b"other text")):
        path.write_bytes(damaged)
        assert run_command("lint .") == expected


def test_an_unwritable_cache_changes_no_result(project_root, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(project_root / "hub.json"))
    assert run_command("lint .") == run_command("lint . --no-cache")


def test_a_directory_that_other_users_can_access_is_not_used(project_root, compiled_ids):
    run_command("lint")
    list_cache_files()[0].parent.chmod(0o777)
    run_command("lint")
    assert compiled_ids == ["default", "reviewed"] * 2


def test_concurrent_processes_get_the_same_result(project_root):
    with ThreadPoolExecutor() as pool:
        outputs = set(pool.map(lambda _: run_kxm("lint", ".").stdout, range(3)))
    assert outputs == {run_command("lint .")[1]} == {run_command("lint . --no-cache")[1]}


def test_a_pipe_is_read_once_and_on_every_run(working_directory):
    text = json.dumps([build_hub_definition(build_stage("work"))])
    for stdin, exit_code in ((text, 0), ("[1]", 1), (text, 0)):
        assert run_kxm("gate", "validate", "/dev/stdin", stdin=stdin).returncode == exit_code


@pytest.mark.parametrize(("name", "limit"), [("MAX_CACHE_FILES", 2), ("MAX_CACHE_BYTES", 2500)])
def test_the_size_is_bounded(tmp_path, monkeypatch, name, limit):
    monkeypatch.setattr(cache_store, name, limit)
    for key in range(5):
        cache_store.CacheFile(tmp_path / "results", key).store_value(bytes(1000))
    assert len(list((tmp_path / "results").iterdir())) == 2
