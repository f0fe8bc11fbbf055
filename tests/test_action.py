"""The GitHub action's installation step."""

import os
import subprocess
import sys

import pytest
import yaml

from tests.support import ROOT, write_files

STEPS = yaml.safe_load((ROOT / "action.yml").read_text(encoding="utf-8"))["runs"]["steps"]


@pytest.fixture
def run_installation(working_directory):
    """Run the step up to `pip install`, on a runner whose default Python is unusable."""
    write_files(
        working_directory, {f"old/{name}": "#!/bin/sh\nexit 1\n" for name in ("python", "python3")}
    )
    for path in (working_directory / "old").iterdir():
        path.chmod(0o755)
    script, _ = STEPS[0]["run"].split("python -I -m pip install")
    environment = {
        "PATH": f"{working_directory / 'old'}{os.pathsep}{os.environ['PATH']}",
        "RUNNER_TEMP": str(working_directory),
        "RUNNER_TOOL_CACHE": str(working_directory / "tool cache"),
    }
    command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", script]
    return lambda: subprocess.run(command, env=environment, capture_output=True, text=True)


def test_action_depends_on_no_other_action():
    assert [step["uses"] for step in STEPS if "uses" in step] == []


def test_python_is_taken_from_the_tool_cache(run_installation, working_directory):
    cached_python = working_directory / "tool cache/Python/3.12.0/x64/bin/python3"
    cached_python.parent.mkdir(parents=True)
    cached_python.symlink_to(sys.executable)
    # A module in the user's checkout must not replace the standard library's.
    write_files(working_directory, {"venv.py": "raise SystemExit(1)"})
    assert run_installation().returncode == 0
    assert (working_directory / "kxm-toolkit/bin/pip").exists()


def test_missing_python_error_names_the_required_version(run_installation):
    process = run_installation()
    assert process.returncode == 1
    assert process.stdout.startswith("::error::kxm-toolkit needs Python 3.11")
