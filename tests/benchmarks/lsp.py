"""The language server: its start, and the time from an edit to its diagnostics, over stdio."""

import json
import shutil
import statistics
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from tests.benchmarks.inputs import generate_workflow, write_batch
from tests.benchmarks.measure import ResultRow, compute_column_medians, install_in_virtualenv

EXAMPLE = Path(__file__).parents[2] / "examples" / "repair"
START_COUNT = 5
EDIT_COUNT = 30


def send_message(server, method, params, **fields):
    body = json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **fields}).encode()
    server.stdin.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
    server.stdin.flush()


def read_message(server):
    length = int(server.stdout.readline().removeprefix(b"Content-Length:"))
    while server.stdout.readline().strip():
        pass
    return json.loads(server.stdout.read(length))


@contextmanager
def start_server(runner):
    command = [runner.bin_directory / "kxm", "lsp"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=runner.environment, **pipes) as server:
        try:
            send_message(server, "initialize", {"processId": None, "capabilities": {}}, id=1)
            read_message(server)
            yield server
        finally:
            server.kill()


def open_document(server, path):
    text = path.read_text(encoding="utf-8")
    document = {"uri": path.as_uri(), "languageId": "yaml", "version": 0, "text": text}
    send_message(server, "textDocument/didOpen", {"textDocument": document})
    read_diagnostics(server, 0)


def read_diagnostics(server, version):
    while (result := read_message(server)["params"]).get("version") != version:
        pass
    return result["diagnostics"]


def time_start(runner, path):
    """Return the seconds until the server is initialized, and until its first diagnostics."""
    start = time.perf_counter()
    with start_server(runner) as server:
        initialize_seconds = time.perf_counter() - start
        open_document(server, path)
        return initialize_seconds, time.perf_counter() - start


def time_edits(runner, path, old_text, new_text, has_errors=False):
    """Return the median latency of edits that replace `old_text` with `new_text` and a number."""
    text, durations = path.read_text(encoding="utf-8"), []
    assert old_text in text
    with start_server(runner) as server:
        open_document(server, path)
        for version in range(1, EDIT_COUNT + 1):
            params = {
                "textDocument": {"uri": path.as_uri(), "version": version},
                "contentChanges": [{"text": text.replace(old_text, f"{new_text}{version}", 1)}],
            }
            start = time.perf_counter()
            send_message(server, "textDocument/didChange", params)
            diagnostics = read_diagnostics(server, version)
            durations.append(time.perf_counter() - start)
            assert has_errors == any(item["severity"] == 1 for item in diagnostics), diagnostics
    return statistics.median(durations)


def build_row(benchmark, seconds, max_seconds):
    measurement, target = f"{seconds * 1000:.0f} ms", f"under {max_seconds * 1000:.0f} ms"
    return ResultRow(
        f"Language server: {benchmark}", measurement, "", "", target, seconds < max_seconds
    )


def run_benchmarks(runner):
    install_in_virtualenv("kxm-toolkit", "pygls>=2")
    directory = shutil.copytree(EXAMPLE, runner.scratch_directory / "lsp") / ".kxm" / "workflows"
    small_path, large_path = write_batch(directory, 500)[0], directory / "large.yaml"
    samples = [time_start(runner, small_path) for _ in range(START_COUNT)]
    initialize_seconds, diagnostics_seconds = compute_column_medians(samples)
    row = build_row("start, among 500 workflows", initialize_seconds, 0.78)
    yield row._replace(result=f"first diagnostics after {diagnostics_seconds * 1000:.0f} ms")
    # An edit of a description keeps the workflow valid, so that every rule runs.
    yield build_row("an edit there", time_edits(runner, small_path, "Part 1", "Edit "), 0.05)
    large_path.write_text(generate_workflow(128, 128, 16), encoding="utf-8")
    seconds = time_edits(runner, large_path, "Part 1", "Edit ")
    yield build_row("an edit there at 128 steps with 16 loops", seconds, 0.05)
    seconds = time_edits(runner, large_path, "maxAttempts", "maxAtt", has_errors=True)
    yield build_row("the same, with a half-typed key", seconds, 0.05)
    large_path.write_text(generate_workflow(128, 128, 40, has_low_limits=True), encoding="utf-8")
    seconds = time_edits(runner, large_path, "Part 1", "Edit ")
    yield build_row("the same, with 40 loops and warnings about them", seconds, 0.05)
