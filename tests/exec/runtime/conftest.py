from contextlib import closing

import pytest

from tests.support.projects import ScriptedProject


@pytest.fixture
def project(tmp_path):
    with closing(ScriptedProject(tmp_path)) as project:
        project.monitor_drivers()
        yield project
