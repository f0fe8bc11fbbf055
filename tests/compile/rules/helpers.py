"""Helpers shared by the load rule tests."""

from kxm_compile import validate
from kxm_compile.catalog import load_bases
from kxm_compile.rules import check_workflow
from tests.support import (
    COMPLETED,
    build_runtime_definition,
    build_step,
    lower_definition,
    write_files,
)

COMPLETE_ON_PASS = {"passed": COMPLETED}


def check_definition(definition):
    return check_workflow(lower_definition(definition))


def get_codes(findings):
    return sorted(finding.code for finding in findings)


def validate_project(directory, *steps, files=None, **fields):
    """Validate the example project with `steps`. The keys of `files` are paths under `.kxm/`."""
    load_bases()["project"].write_files(directory)
    workflow = build_runtime_definition(*steps or [build_step("build", COMPLETE_ON_PASS)], **fields)
    files = {"workflows/default": workflow, **(files or {})}
    write_files(directory / ".kxm", {f"{name}.yaml": data for name, data in files.items()})
    return validate(directory).diagnostics


def build_agent(**fields):
    return {"schema": "kxm.agent.v1", "purpose": "Works.", "role": "writer", **fields}


def build_role(*routes):
    roster = [{"route": route} for route in routes]
    fields = {"purpose": "writer", "permission": "edit", "description": "Works."}
    return {"schema": "kxm.role.v2", **fields, "roster": roster}


def build_model(vendor, name, **fields):
    defaults = {"harness": "any", "status": "admitted", "permissions": ["edit"]}
    return {"schema": "kxm.model.v2", "vendor": vendor, "model": name, **defaults, **fields}
