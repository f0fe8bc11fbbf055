"""Unquoted YAML text that a `#` truncates."""

import pytest
import yaml

from kxm_compile import validate
from kxm_compile.lint import lint
from kxm_compile.parsing import yaml_outline
from tests.compile.lint.helpers import (
    GATES,
    HARNESSES,
    PROJECT,
    WORKFLOW_FILE,
    apply_fixes,
    get_diagnostics,
)
from tests.support import (
    write_files,
)


def write_instructions(directory, text):
    workflow = PROJECT[WORKFLOW_FILE].replace("    on:", f"    instructions: {text}\n    on:", 1)
    path = directory / "flow.yaml"
    path.write_text(workflow)
    return path


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "text",
    [
        "Fix issue #42 and add a test",
        "Fix issue # 42",
        "Fix issues #1 and #2: both",
        "Post to #general",
        "Keep the # character",
        'Run "grep # notes" first',
        "Fix the\n      issue #42 now",
        "Fix issue\n      #42 now",
    ],
)
def test_truncated_instructions_are_quoted(tmp_path, text, newline):
    path = write_instructions(tmp_path, text)
    path.write_text(path.read_text(), newline=newline)
    (diagnostic,) = get_diagnostics(path, "text_truncated")
    assert (diagnostic.severity, diagnostic.step) == ("warning", "build")
    apply_fixes(path, "--unsafe-fixes")
    assert yaml.safe_load(path.read_text())["steps"][0]["instructions"] == " ".join(text.split())
    assert lint(path).diagnostics == ()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".kxm/project.yaml", PROJECT[".kxm/project.yaml"].replace("Example", "Team #1")),
        (".kxm/repo/repo.yaml", PROJECT[".kxm/repo/repo.yaml"] + "description: Repo #1\n"),
        (".kxm/agents/writer.yaml", PROJECT[".kxm/agents/writer.yaml"].replace("code.", "code #1")),
        (".kxm/roles/writer.yaml", PROJECT[".kxm/roles/writer.yaml"].replace("code.", "code #1")),
        (".kxm/gates.yaml", GATES + "    argv:\n      - sh\n      - -c\n      - echo #1\n"),
        (".kxm/harnesses.yaml", HARNESSES + "      - - --color #fff\n"),
        (".kxm/lint.yaml", "schema: kxm.lint.v1\nignore:\n  - code: a\n    reason: See #1\n"),
    ],
)
def test_truncation_is_found_in_every_project_file(tmp_path, name, text):
    write_files(tmp_path, PROJECT | {name: text})
    (diagnostic,) = get_diagnostics(tmp_path, "text_truncated")
    assert diagnostic.file.endswith(name)


@pytest.mark.parametrize(
    "text",
    [
        "Write a plan. # keep it short",
        "Write a plan  # 2 pages",
        "Write a plan # 2 pages",
        "Write a plan #TODO reword",
        "Write a plan  #reword",
        "Write a plan\n    # 42 is next",
        "Use C# and issue#42",
        '"Fix issue #42"',
        "|\n      Fix issue #42",
    ],
)
def test_an_ordinary_comment_is_clean_without_a_second_parse(tmp_path, monkeypatch, text):
    monkeypatch.delattr(yaml_outline, "build_yaml_outline")
    assert lint(write_instructions(tmp_path, text)).diagnostics == ()


def test_a_comment_that_includes_a_closing_bracket_is_reported_as_the_cause(tmp_path):
    write_files(tmp_path, PROJECT | {".kxm/gates.yaml": GATES + "    argv: [echo, issue #42]\n"})
    (diagnostic,) = validate(tmp_path).diagnostics
    assert "`#` starts a comment" in diagnostic.message
