"""Runs the examples on pages that span several packages, and checks every page's links."""

import re
import shutil
from pathlib import Path

import pytest

from tests.support import EXAMPLES, ROOT, run_kxm, write_files
from tests.support.manual import read_code_blocks, read_code_fences, replay_transcript, run_shell
from tests.support.projects import commit_all

PAGE_PATHS = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def replace_in_file(path, old, new):
    Path(path).write_text(Path(path).read_text().replace(old, new))


def list_anchors(path):
    headings = re.findall(r"(?m)^#+ (.*)", path.read_text(encoding="utf-8"))
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("name", ["validating.md", "pictures.md", "integrations.md", "api.md"])
def test_code_blocks_run_against_the_examples(working_directory, name):
    shutil.copytree(EXAMPLES, "examples")
    runners = {"sh": run_shell, "console": replay_transcript, "python": lambda code: exec(code, {})}
    runnable_blocks = [
        (runners[language], text)
        for language, text in read_code_fences(name)
        if language in runners
    ]
    assert runnable_blocks
    for run, text in runnable_blocks:
        run(text)


def test_readme_transcript_matches_lint_output(working_directory):
    shutil.copytree(EXAMPLES / "repair", working_directory, dirs_exist_ok=True)
    replace_in_file(".kxm/workflows/default.yaml", "maxTransitions: 2", "maxTransitions: 3")
    replay_transcript(*read_code_blocks("README.md", "console"))


def test_getting_started_commands_complete_a_run(working_directory):
    init_script, fix_script, approve_script, apply_script = read_code_blocks(
        "getting-started.md", "sh"
    )
    validate_transcript, simulate_transcript, run_transcript = read_code_blocks(
        "getting-started.md", "console"
    )
    run_shell(init_script)
    reply = '{"outcome": "passed", "summary": "Done."}'
    fake_harnesses = {
        "schema": "kxm.harnesses.v1",
        "harnesses": {"claude": {"argv": ["sh", "-c", f"echo ok > health.txt; echo '{reply}'"]}},
    }
    (workflow,) = read_code_blocks("getting-started.md", "yaml")
    write_files(
        working_directory,
        {".kxm/workflows/review.yaml": workflow, ".kxm/harnesses.yaml": fake_harnesses},
    )
    replay_transcript(validate_transcript)
    replace_in_file(".kxm/workflows/review.yaml", "reveiw", "review")
    replay_transcript(simulate_transcript)
    run_shell(fix_script)
    commit_all(working_directory)
    run_shell(run_transcript.removeprefix("$ "), check=False)
    assert "completed" in run_shell(approve_script)
    assert "+ok" in run_shell(apply_script)
    assert (working_directory / "health.txt").exists()


def test_diagrams_are_up_to_date():
    assert run_kxm("graph", "--refresh", "--dry-run", ROOT / "docs").returncode == 0


def test_examples_lint_clean_and_pass_their_tests():
    assert run_kxm("lint", EXAMPLES).stdout == "linted 4 workflows: clean\n"
    assert run_kxm("test", EXAMPLES).returncode == 0


@pytest.mark.parametrize("path", PAGE_PATHS, ids=lambda path: path.name)
def test_links_resolve(path):
    text = re.sub(r"(?s)```.*?```", "", path.read_text(encoding="utf-8"))
    for file, anchor in re.findall(r'(?:\]\(|src=")(?!https?:)([^)"#]*)#?([^)"]*)', text):
        target = path.parent / file if file else path
        assert target.exists()
        if anchor:
            assert anchor in list_anchors(target)
