"""Detection of a repository's test command."""

import pytest

from kxm_exec.scaffold.detection import find_test_command
from tests.support import write_files

PACKAGE_JSON = {"scripts": {"build": "x", "test": "vitest"}}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, ""),
        ({"Makefile": "all:\ntest: all\n", "package.json": PACKAGE_JSON}, "make test"),
        ({"Makefile": "test := 1\n", "Cargo.toml": ""}, "cargo test"),
        ({"package.json": PACKAGE_JSON}, "npm test"),
        ({"package.json": PACKAGE_JSON, "pnpm-lock.yaml": ""}, "pnpm test"),
        ({"package.json": {"scripts": {"test": 'echo "Error: no test specified"'}}}, ""),
        ({"package.json": {"scripts": {}, "jest": {"test": "x"}}}, ""),
        ({"package.json": "{", "pyproject.toml": ""}, "python3 -m pytest"),
        ({"pyproject.toml": "", "uv.lock": ""}, "uv run pytest"),
        ({"tests/test_a.py": "", ".venv/bin/python": ""}, "env .venv/bin/python -m pytest"),
        ({"build.gradle.kts": "", "gradlew": ""}, "sh gradlew test"),
    ],
)
def test_test_command_is_detected_from_repository_files(working_directory, files, expected):
    assert find_test_command(write_files(working_directory, files)) == expected.split()
