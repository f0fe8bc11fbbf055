import sys
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.released.sandbox")

from tests.released.sandbox import Sandbox  # noqa: E402


@pytest.fixture
def sandbox(tmp_path, private_environment):
    """The state that the release stored, with the current `kxm`."""
    with Sandbox(tmp_path, Path(sys.executable).with_name("kxm")) as sandbox:
        sandbox.restore_state()
        yield sandbox
