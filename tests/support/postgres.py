"""Runs a private PostgreSQL server on loopback."""

import os
import shutil
import subprocess
import tempfile
from itertools import count
from pathlib import Path

import psycopg

from tests.support.servers import find_free_port, find_server_program

PASSWORD = "the-database-password-for-tests"
# PostgreSQL refuses to run as root.
_USER = "nobody" if os.geteuid() == 0 else None


class PostgresServer:
    """Without `is_durable`, commits survive a crash of the server but not of the machine."""

    def __init__(self, *, is_durable=False):
        self._port, self._is_durable = find_free_port(), is_durable
        self._database_numbers = count(1)

    def __enter__(self):
        # `/var/tmp` is on a disk, and unlike pytest's directories it is accessible to `_USER`.
        self._directory = Path(tempfile.mkdtemp(prefix="kxm-postgres-", dir="/var/tmp"))
        if _USER:
            shutil.chown(self._directory, _USER)
        (self._directory / "password").write_text(PASSWORD)
        options = ["--auth=password", "--pwfile=password", "--encoding=UTF8", "--no-sync"]
        self._run_program("initdb", "--username=kxm", *options)
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self._directory)

    def start(self):
        options = f"-p {self._port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
        self._run_program(
            "pg_ctl", "start", "-l", "log", "-o", f"{options} -c fsync={self._is_durable}"
        )

    def kill(self):
        """Stop without a checkpoint, so that the next start performs crash recovery."""
        self._run_program("pg_ctl", "stop", "--mode=immediate")

    def create_database(self):
        """Return the URL of a new, empty database."""
        name = f"hub_{next(self._database_numbers)}"
        run_query(self._build_url("postgres"), f"CREATE DATABASE {name}")
        return self._build_url(name)

    def _build_url(self, database):
        return f"postgresql://kxm:{PASSWORD}@127.0.0.1:{self._port}/{database}"

    def _run_program(self, name, *arguments):
        command = [find_server_program(name), *arguments, "-D", "data"]
        process = subprocess.run(
            command, cwd=self._directory, env={}, user=_USER, capture_output=True, text=True
        )
        assert process.returncode == 0, process.stdout + process.stderr


def run_query(url, query):
    """Return the rows of `query`, or None if it is not a query."""
    with psycopg.connect(url, autocommit=True, options="-c search_path=kxm_hub") as connection:
        cursor = connection.execute(query)
        return cursor.fetchall() if cursor.description else None
