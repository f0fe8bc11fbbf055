"""Finds the server programs that `make test-distributed` needs, and runs Temporal on loopback."""

import os
import secrets
import shutil
import socket
import subprocess
from contextlib import suppress

from tests.support import ROOT, wait_until

# Read at import, because each test replaces PATH.
_SEARCH_PATH = os.pathsep.join([os.environ.get("PATH", ""), str(ROOT / ".servers" / "bin")])


def find_server_program(name):
    """Return the path of `name` on PATH or in `.servers/bin`. Raises `FileNotFoundError`."""
    if path := shutil.which(name, path=_SEARCH_PATH):
        return path
    raise FileNotFoundError(f"`{name}` is not on PATH or in .servers/bin; run `make servers`")


def find_free_port():
    """Return a port below the ephemeral range, which no client takes while its server is down."""
    while True:
        port = secrets.choice(range(20_000, 32_768))
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


class TemporalServer:
    """A development server whose database is in `directory`, so that it survives a restart."""

    def __init__(self, directory):
        self._directory, self._port = directory, find_free_port()
        self._program = find_server_program("temporal")
        self.address = f"127.0.0.1:{self._port}"
        self.variables = {
            "TEMPORAL_ADDRESS": self.address,
            "TEMPORAL_NAMESPACE": "default",
            "TEMPORAL_CONFIG_FILE": os.devnull,
        }

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        # The server picks ephemeral ports for its services, and exits if one is taken first.
        for _ in range(3):
            self._spawn_process()
            wait_until(lambda: self._process.poll() is not None or self._is_ready())
            if self._process.poll() is None:
                return
        raise AssertionError((self._directory / "temporal.log").read_text())

    def _spawn_process(self):
        options = ["--headless", "--ip", "127.0.0.1", "--port", str(self._port)]
        options += ["--db-filename", str(self._directory / "temporal.db")]
        with (self._directory / "temporal.log").open("ab") as log:
            self._process = subprocess.Popen(
                [self._program, "server", "start-dev", *options],
                env={"HOME": str(self._directory)},
                stdout=log,
                stderr=log,
            )

    def kill(self):
        self._process.kill()
        self._process.wait()

    def set_variables(self, monkeypatch):
        """Direct clients to this server, whatever the developer's own variables say."""
        for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
            monkeypatch.delenv(name)
        for name, value in self.variables.items():
            monkeypatch.setenv(name, value)

    def run_cli(self, *arguments):
        """Run `temporal` against this server, and return the `CompletedProcess`."""
        return subprocess.run(
            [self._program, *arguments, "--address", self.address],
            env={"HOME": str(self._directory)},
            capture_output=True,
            text=True,
        )

    def _is_ready(self):
        return self.run_cli("workflow", "count").returncode == 0
