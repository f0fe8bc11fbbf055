"""A pytest plugin that makes each test's hubs use an empty PostgreSQL store.

`pytest -p tests.distributed.postgres.plugin PATH` runs the tests in `PATH` unchanged.
"""

import pytest

from tests.support.postgres import PostgresServer, run_query

SQLITE_TESTS = {
    # These use SQLite's file or connection directly.
    "test_corrupt_run_is_reported_and_other_runs_stay_readable",
    "test_downtime_before_the_migration_does_not_count",
    "test_failed_commit_has_no_effect",
    "test_no_query_scans_a_whole_table",
    "test_runs_are_read_from_workspace_or_from_hub_under_worker",
    "test_start_fails_for_invalid_configuration",
    # These use generated tokens, which a shared store does not have.
    "test_configured_admin_token_is_not_saved_and_a_damaged_file_is_reported",
    "test_dry_run_writes_nothing",
    "test_each_store_has_its_own_tokens",
    "test_every_file_is_private",
    "test_legacy_tokens_are_inherited_only_by_version_1_stores",
    "test_moved_store_keeps_its_tokens_and_a_copy_does_not",
    "test_start_view_and_stop",
}


def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if item.originalname not in SQLITE_TESTS]


@pytest.fixture(scope="session")
def session_database_url():
    with PostgresServer() as server:
        yield server.create_database()


@pytest.fixture(autouse=True)
def postgres_store(private_environment, session_database_url, monkeypatch):
    run_query(session_database_url, "DROP SCHEMA IF EXISTS kxm_hub CASCADE")
    monkeypatch.setenv("KXM_DATABASE_URL", session_database_url)
