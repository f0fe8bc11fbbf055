"""Runs the hub's behaviour tests, unchanged, on PostgreSQL."""

import os
import subprocess
import sys

import pytest

from tests.support import ROOT

# Read at import, because each test replaces PATH.
ENVIRONMENT = dict(os.environ)
TEST_PATHS = {
    "hub": ["hub"],
    "clients": ["client", "integrations/agent_tools"],
    "queries": ["queries/test_hub_runs.py", "cli/statistics/test_hub_statistics.py"],
    "workers": ["worker/test_pool.py", "worker/test_quorum.py", "worker/test_retried_runs.py"],
}
"""Relative to `tests/exec`."""


@pytest.mark.parametrize("group", TEST_PATHS)
def test_behaviour_tests_pass_on_postgres(tmp_path, group):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "tests.distributed.postgres.plugin"]
    command += ["--basetemp", str(tmp_path), *(f"tests/exec/{path}" for path in TEST_PATHS[group])]
    process = subprocess.run(command, cwd=ROOT, env=ENVIRONMENT, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
