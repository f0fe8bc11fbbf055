"""Tests that need a real Temporal or PostgreSQL server. `make test-distributed` runs them."""

import pytest

from tests.support.servers import TemporalServer


@pytest.fixture(scope="session")
def temporal_server(tmp_path_factory):
    with TemporalServer(tmp_path_factory.mktemp("temporal")) as server:
        yield server
