import pytest

from tests.support.postgres import PostgresServer


@pytest.fixture(scope="session")
def postgres_server():
    with PostgresServer() as server:
        yield server


@pytest.fixture
def database_url(postgres_server):
    return postgres_server.create_database()
