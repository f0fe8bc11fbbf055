"""The JSON Schema validator that `kxm gate validate` is compared with."""

import shutil
import subprocess
from pathlib import Path

from tests.benchmarks.measure import CACHE_DIRECTORY


def install_ajv(runner):
    """Return ajv's command, without its file arguments. Requires Node."""
    directory = CACHE_DIRECTORY / "ajv"
    if not (directory / "node_modules").exists():
        command = ["npm", "install", "--silent", "--prefix", directory, "ajv@8", "yaml@2"]
        subprocess.run(command, check=True)
    script = shutil.copy(Path(__file__).with_name("ajv.cjs"), directory)
    return ["node", script, _write_schema(runner)]


def _write_schema(runner):
    path = runner.scratch_directory / "workflow.schema.json"
    path.write_bytes(subprocess.check_output([runner.kxm, "schema", "workflow"]))
    return path
