"""Extracts code blocks from the manual, so that tests can run them."""

import re
import subprocess

from tests.support import ROOT


def read_page(name):
    return (ROOT / (name if name == "README.md" else f"docs/{name}")).read_text(encoding="utf-8")


def read_code_fences(name):
    """Return a `(language, text)` pair for each code block of the page `name`."""
    return re.findall(r"^```(\w+)\n(.*?)^```", read_page(name), re.MULTILINE | re.DOTALL)


def read_code_blocks(name, language):
    return [text for block_language, text in read_code_fences(name) if block_language == language]


def run_shell(script, check=True):
    """Run `script` with bash in the working directory and return its stdout and stderr, merged."""
    command = ["bash", "-ec", script]
    process = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert process.returncode == 0 or not check, process.stdout
    return process.stdout


def replay_transcript(transcript):
    """Run each `$` line of a console block and assert that it prints the lines below it."""
    for entry in re.split(r"^\$ ", transcript, flags=re.MULTILINE)[1:]:
        command, _, expected_output = entry.partition("\n")
        assert run_shell(command, check=False) == expected_output
