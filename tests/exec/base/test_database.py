"""Opening a store read-only."""

import sqlite3
from contextlib import closing

import pytest

from kxm_exec.base.database import Database, StoreError, StoreFormat

VERSION_1 = ["CREATE TABLE runs (id)", "INSERT INTO runs VALUES ('run_1')"]
VERSION_2 = ["ALTER TABLE runs ADD status DEFAULT 'running'"]
FORMAT = StoreFormat("test", 7, [VERSION_1, VERSION_2])


@pytest.mark.parametrize("version", [1, 2])
def test_read_only_open_has_current_schema_and_preserves_file(tmp_path, version):
    path = tmp_path / "store #1?.db"
    Database(path, FORMAT._replace(migrations=FORMAT.migrations[:version])).close()
    original_bytes = path.read_bytes()
    with closing(Database(path, FORMAT, read_only=True)) as database:
        assert database.connection.execute("SELECT * FROM runs").fetchall() == [
            ("run_1", "running")
        ]
        with pytest.raises(sqlite3.OperationalError, match="readonly"):
            database.connection.execute("DELETE FROM runs")
    assert path.read_bytes() == original_bytes


def test_read_only_open_does_not_create_missing_store(tmp_path):
    with pytest.raises(StoreError) as caught:
        Database(tmp_path / "state" / "store.db", FORMAT, read_only=True)
    assert caught.value.code == "store_unavailable"
    assert not (tmp_path / "state").exists()
