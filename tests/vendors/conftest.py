import os
from pathlib import Path

import pytest

from tests.vendors.installation import PACKAGES
from tests.vendors.isolation import create_environment
from tests.vendors.model_server import start_model_server
from tests.vendors.project import VendorProject
from tests.vendors.recording import save_recording

if "TEST_VENDORS" not in os.environ:
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(params=PACKAGES)
def vendor(request):
    return request.param


@pytest.fixture
def model_server():
    with start_model_server() as server:
        yield server


@pytest.fixture(autouse=True)
def home(private_environment, model_server, tmp_path, monkeypatch):
    """Replace the whole environment with the isolated one, and return its HOME."""
    environment = create_environment(tmp_path, os.environ["PATH"], model_server.url)
    for name in os.environ.keys() - {"PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    return Path(environment["HOME"])


@pytest.fixture
def project(vendor, tmp_path):
    return VendorProject(tmp_path / "project", vendor)


@pytest.fixture
def record(vendor, tmp_path):
    """A function that saves the output of a `FinishedRun` under a name, with `--record`."""
    return lambda name, finished_run: save_recording(vendor, name, finished_run, tmp_path)
