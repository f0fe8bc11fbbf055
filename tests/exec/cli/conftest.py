import shutil

import pytest

from tests.support import EXAMPLES, write_files
from tests.support.manual import read_code_blocks


@pytest.fixture
def repair_project(working_directory):
    """The working directory, with a copy of the `repair` example project."""
    shutil.copytree(EXAMPLES / "repair", working_directory, dirs_exist_ok=True)
    return working_directory


@pytest.fixture
def manual_example(working_directory):
    """The working directory, with the workflow and the test file from testing.md."""
    workflow, tests = read_code_blocks("testing.md", "yaml")
    return write_files(working_directory, {"flow.yaml": workflow, "flow.test.yaml": tests})
