"""The example files that the command tests use."""

from tests.support import EXAMPLES

JIRA_DEFINITION = EXAMPLES / "webhook-workflows/jira-development.json"
DEFAULT_WORKFLOW = ".kxm/workflows/default.yaml"
"""Relative to the root of the `repair` example project."""


def replace_text(path, old, new):
    path.write_text(path.read_text().replace(old, new))
