"""Skipping the valid entries of a large mapping changes no finding."""

import pytest

from kxm_compile import validate
from kxm_compile.schema_validation import violations
from tests.support import build_hub_definition, build_stage, write_files


@pytest.mark.parametrize(
    "invalid_entry", [{"late": 5}, {"": "$terminal"}, {"late": {"target": "😀" * 40}}]
)
def test_an_invalid_entry_is_reported_as_in_a_small_mapping(tmp_path, monkeypatch, invalid_entry):
    outcomes = {f"o{index}": "$terminal" for index in range(violations.MIN_PREFILTERED_ENTRIES)}
    definition = build_hub_definition(build_stage("work", on=outcomes | invalid_entry))
    monkeypatch.setenv("KXM_NO_CACHE", "1")
    path = write_files(tmp_path, {"hub.json": [definition]}) / "hub.json"
    report = validate([path])
    monkeypatch.setattr(violations, "MIN_PREFILTERED_ENTRIES", 10**9)
    assert not report.ok
    assert report.diagnostics == validate([path]).diagnostics
