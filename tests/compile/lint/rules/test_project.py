"""Agents without an eligible route."""

import pytest

from kxm_compile.catalog import load_bases
from tests.compile.lint.helpers import (
    build_single_step_workflow,
    lint_files,
)


def test_an_invalid_model_is_not_also_reported_as_a_missing_route(working_directory):
    load_bases()["project"].write_files(working_directory)
    findings = lint_files(working_directory, {".kxm/models/primary.yaml": "schema: ["})
    assert findings == [("invalid_yaml", ".kxm/models/primary.yaml")]


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [("models/primary.yaml", b"edit, ", b""), ("roles/writer.yaml", b"edit", b"read-only")],
)
def test_a_writer_needs_a_route_that_may_edit(working_directory, file, old, new):
    load_bases()["project"].write_files(working_directory)
    path = working_directory / ".kxm" / file
    path.write_bytes(path.read_bytes().replace(old, new))
    assert lint_files(working_directory, {}) == []
    writer_workflow = build_single_step_workflow(repositories={"control": "write"})
    findings = lint_files(
        working_directory,
        {".kxm/workflows/default.yaml": writer_workflow},
        select=["agent_route_missing"],
    )
    assert findings == [("agent_route_missing", ".kxm/workflows/default.yaml")]
