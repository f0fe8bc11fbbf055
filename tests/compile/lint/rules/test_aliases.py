"""Aliases that are shadowed across the files of a project."""

from kxm_compile.catalog import load_bases
from tests.compile.lint.helpers import (
    lint_files,
)


def test_aliases_collide_across_a_projects_files(working_directory):
    load_bases()["project"].write_files(working_directory)
    workflow_text = (working_directory / ".kxm/workflows/default.yaml").read_text(encoding="utf-8")
    agent_text = (working_directory / ".kxm/agents/writer.yaml").read_text(encoding="utf-8")
    files = {
        ".kxm/workflows/first.yaml": workflow_text + "aliases: [old]\n",
        ".kxm/workflows/second.yaml": workflow_text + "aliases: [old, unique]\n",
        ".kxm/agents/writer.yaml": agent_text + "aliases: [coordinator]\n",
    }
    assert lint_files(working_directory, files) == [
        ("alias_collision", ".kxm/agents/writer.yaml"),
        ("alias_collision", ".kxm/workflows/second.yaml"),
    ]
