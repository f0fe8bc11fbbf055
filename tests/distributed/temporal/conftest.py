from contextlib import closing
from pathlib import Path

import pytest

from tests.support.clusters import TemporalProject, serve_in_thread


def pytest_collection_modifyitems(items):
    """Omit the shared cases that run in place, which the Temporal engine refuses."""
    items[:] = [item for item in items if not is_in_place_case(item)]


def is_in_place_case(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return item.path.parent == Path(__file__).parent and parameters.get("in_place")


@pytest.fixture
def temporal_variables(private_environment, temporal_server, monkeypatch):
    temporal_server.set_variables(monkeypatch)


@pytest.fixture
def project_without_worker(temporal_variables, tmp_path):
    with closing(TemporalProject(tmp_path)) as project:
        yield project


@pytest.fixture
def project(project_without_worker):
    """Replaces the local engine's fixture. Its worker shares the test's clone and environment."""
    with serve_in_thread(project_without_worker.root, project_without_worker.task_queue):
        yield project_without_worker
