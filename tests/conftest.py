import os

import pytest
from hypothesis import HealthCheck, settings

from tests import support

pytest.register_assert_rewrite("tests.support.manual")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    """Keep the fixtures that outlive a test out of the developer's result cache."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def private_environment(tmp_path_factory, monkeypatch):
    """Isolate each test from the developer's environment variables, runs, cache and agent CLIs."""
    for name in os.environ:
        if name.startswith(("KXM_", "GITHUB_", "GH_", "GIT_")) or name.endswith("_COLOR"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("KXM_STATE_HOME", str(tmp_path_factory.mktemp("state")))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    bin_directory = support.create_private_bin_directory(tmp_path_factory.getbasetemp())
    monkeypatch.setenv("PATH", str(bin_directory))


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """An empty temporary directory, set as the current directory."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def corpus():
    if not support.CORPUS.is_dir():
        pytest.skip(f"the reference corpus is not at {support.CORPUS}")
    return support.CORPUS
