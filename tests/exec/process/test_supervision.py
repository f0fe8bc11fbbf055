import os
import signal
import subprocess
import sys
import threading
import tracemalloc
from pathlib import Path

import pytest

from kxm_exec import process
from kxm_exec.process import (
    ProcessIdentity,
    build_child_environment,
    identify_process,
    mask_secrets,
    terminate_orphan,
)
from kxm_exec.process.pipes import MAX_TAIL_BYTES
from tests.support import wait_until, write_files

DETACH_SCRIPT = """
import subprocess, sys, time
child = subprocess.Popen(["sleep", "600"], start_new_session=True)
sys.stdout.write(f"{child.pid}\\n")
sys.stdout.flush()
time.sleep(600)
"""


@pytest.fixture
def run_child(working_directory):
    def run_child(*argv, environment=None, **options):
        environment = build_child_environment(environment or {})
        return process.run_process(argv, cwd=working_directory, environment=environment, **options)

    return run_child


def build_stop_on_output_options():
    stop_event = threading.Event()
    return {"stop_event": stop_event, "on_stdout": lambda _: stop_event.set()}


def test_child_receives_stdin_directory_and_environment(run_child, working_directory):
    script = "import os, sys; print(sys.stdin.read(), os.getcwd(), os.environ['a.b-c']); exit(3)"
    variables = {"a.b-c": "kept", "PYTHONUTF8": "1"}
    result = run_child(sys.executable, "-c", script, stdin="café 😀", environment=variables)
    assert (result.status, result.code, result.succeeded) == ("exited", 3, False)
    assert result.stdout == f"café 😀 {working_directory} kept\n"


@pytest.mark.parametrize(
    "variables", [{"TEXT": "a\n'$b' \\ \udce9"}, {"IFS": ":"}, {"OPTIND": "x"}]
)
def test_variables_that_a_shell_would_change_are_preserved(run_child, working_directory, variables):
    identities, chunks = [], []
    run_child(
        "env", "-0", environment=variables, on_start=identities.append, on_stdout=chunks.append
    )
    entries = os.fsdecode(b"".join(chunks)).split("\0")[:-1]
    expected = {"PWD": str(working_directory), "KXM_CHILD": str(identities[0]), **variables}
    received = dict(entry.split("=", 1) for entry in entries)
    assert expected.items() <= received.items()
    assert received.keys() - build_child_environment(expected).keys() <= {"_", "SHLVL", "LC_CTYPE"}


def test_arguments_and_input_are_exact(run_child):
    result = run_child("sh", "-c", 'printf "[%s]" "$@"', "name", "", "$HOME *", "-c")
    assert result.stdout == "[][$HOME *][-c]"
    assert run_child("sh", "-c", "echo $0").stdout == "sh\n"
    assert run_child("cat", stdin="first\nsecond").stdout == "first\nsecond"


@pytest.mark.parametrize("merge_stderr", [False, True])
@pytest.mark.parametrize("variables", [{}, {"a.b": ""}])
def test_invalid_executable_does_not_start(run_child, working_directory, variables, merge_stderr):
    (working_directory / "program").write_bytes(b"\x7fELF\0\0\0\0")
    (working_directory / "program").chmod(0o755)
    result = run_child("./program", environment=variables, merge_stderr=merge_stderr)
    assert str(result) == "could not start: `./program`: Exec format error"


def test_streams_are_separate_or_merged(run_child):
    separate = run_child("sh", "-c", "echo a; echo b >&2; echo c")
    assert (separate.stdout, separate.stderr) == ("a\nc\n", "b\n")
    assert (
        run_child("sh", "-c", "echo a; echo b >&2; echo c", merge_stderr=True).stdout == "a\nb\nc\n"
    )


def test_large_input_does_not_deadlock(run_child):
    recorded = []
    assert run_child("cat", stdin="x" * 3_000_000, on_stdout=recorded.append).succeeded
    assert sum(map(len, recorded)) == 3_000_000
    assert run_child("true", stdin="x" * 3_000_000).succeeded


@pytest.mark.parametrize("variables", [{}, {"a.b": ""}])
def test_sigpipe_has_default_handler(run_child, variables):
    assert run_child("sh", "-c", "yes | head -1", environment=variables).stderr == ""


def test_termination_by_signal_is_reported(run_child):
    result = run_child("sh", "-c", "kill -9 $$")
    assert (result.status, result.code) == ("signalled", 9)
    assert str(result).startswith("was terminated by signal 9")


@pytest.mark.parametrize(
    ("argv", "cause"),
    [
        (["no-such-program"], "is not on PATH"),
        (["./plain"], "is not an executable file"),
        (["./orphaned"], "No such file or directory"),
        (["echo", "a\0b"], "null"),
        (["echo", "x" * 3_000_000], "too long"),
    ],
)
def test_start_failure_has_not_started_status(run_child, working_directory, argv, cause):
    write_files(working_directory, {"plain": "echo", "orphaned": "#!/no/such/interpreter\n"})
    (working_directory / "orphaned").chmod(0o755)
    result = run_child(*argv)
    assert result.status == "not_started"
    assert cause in str(result)


def test_missing_directory_is_named(working_directory):
    result = process.run_process(
        ["true"], cwd=working_directory / "missing", environment=os.environ
    )
    assert result.status == "not_started"
    assert "missing" in result.stderr


def test_timeout_terminates_child(run_child):
    recorded = []
    result = run_child("sh", "-c", "sleep 60 & wait", timeout_ms=50, on_start=recorded.append)
    assert result.status == "timeout"
    assert not terminate_orphan(recorded[0])


def test_stop_terminates_group_after_cleanup(run_child):
    script = "trap 'echo cleanup; exit' TERM; sleep 600 & echo $!; wait"
    result = run_child("sh", "-c", script, **build_stop_on_output_options())
    sleep_process, cleanup_output = result.stdout.split()
    assert (result.status, cleanup_output, identify_process(int(sleep_process))) == (
        "stopped",
        "cleanup",
        None,
    )


def test_stopped_script_does_not_run_next_command(run_child, working_directory):
    for _ in range(10):
        run_child(
            "sh",
            "-c",
            "sh -c 'echo; exec sleep 600'; echo > next",
            **build_stop_on_output_options(),
        )
    assert not (working_directory / "next").exists()


def test_process_that_ignores_sigterm_is_killed(run_child):
    script = "trap '' TERM; sleep 600 & echo $$ $!; wait"
    result = run_child("sh", "-c", script, grace_seconds=0.05, **build_stop_on_output_options())
    assert [identify_process(int(pid)) for pid in result.stdout.split()] == [None, None]


def test_descendant_in_another_session_is_terminated(run_child):
    result = run_child(sys.executable, "-c", DETACH_SCRIPT, **build_stop_on_output_options())
    assert identify_process(int(result.stdout)) is None


def test_remaining_group_members_are_terminated_after_exit(run_child):
    result = run_child("sh", "-c", "sleep 600 & echo $!")
    assert result.succeeded
    assert identify_process(int(result.stdout)) is None


def test_daemon_holding_pipes_does_not_block(run_child):
    result = run_child(sys.executable, "-c", DETACH_SCRIPT.replace("time.sleep(600)", ""))
    os.kill(int(result.stdout), signal.SIGKILL)
    assert result.succeeded


def test_keyboard_interrupt_terminates_child(run_child):
    recorded = []

    def raise_interrupt(chunk):
        recorded.append(int(chunk))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_child("sh", "-c", "sleep 600 & echo $!; wait", on_stdout=raise_interrupt)
    assert identify_process(recorded[0]) is None


def test_identity_has_program_pid(run_child):
    recorded = []
    assert int(run_child("sh", "-c", "echo $$", on_start=recorded.append).stdout) == recorded[0].pid


def test_program_does_not_start_if_on_start_raises(run_child, working_directory):
    def raise_disk_full(identity):
        raise OSError("no space")

    with pytest.raises(OSError, match="no space"):
        run_child("touch", "started", on_start=raise_disk_full)
    assert not (working_directory / "started").exists()


def start_supervisor(script, on_start_code=""):
    """Run `script` under a new supervisor process. Return the supervisor and child identity."""
    code = f"""
import os, pathlib
from kxm_exec import process
def record_child(child):
    print(*child, flush=True)
    {on_start_code}
argv = ["sh", "-c", {script!r}]
process.run_process(argv, cwd=pathlib.Path(), environment=os.environ, on_start=record_child)
"""
    parent = subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True)
    with parent.stdout:
        pid, start_time = parent.stdout.readline().split()
    return parent, ProcessIdentity(int(pid), start_time)


def test_program_does_not_start_if_supervisor_dies(working_directory):
    parent, child = start_supervisor("touch started", on_start_code="os.kill(os.getpid(), 9)")
    parent.wait()
    wait_until(lambda: not child.is_alive)
    assert not (working_directory / "started").exists()


@pytest.mark.parametrize("is_leader_alive", [True, False])
def test_orphan_is_terminated_only_by_exact_identity(working_directory, is_leader_alive):
    parent, child = start_supervisor("sleep 600 & echo $! > next; mv next pid; wait")
    wait_until(Path("pid").exists)
    sleep_process = identify_process(int(Path("pid").read_text()))
    parent.kill()
    parent.wait()
    if not is_leader_alive:
        os.kill(child.pid, signal.SIGKILL)
        wait_until(lambda: not child.is_alive)

    assert not terminate_orphan(child._replace(start_time="another process with this pid"))
    assert sleep_process.is_alive
    assert terminate_orphan(child)
    assert not (child.is_alive or sleep_process.is_alive)
    assert not terminate_orphan(child)


def test_memory_is_bounded_for_large_output(run_child):
    tracemalloc.start()
    result = run_child("sh", "-c", "head -c 200000000 /dev/zero; echo the end")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.stdout.startswith("[earlier output omitted]")
    assert result.stdout.endswith("the end\n")
    assert peak_bytes < 20 * MAX_TAIL_BYTES


def test_secret_is_masked_at_truncation_boundary(run_child):
    secret = "ABCDEFGHIJKLMNOP"
    result = run_child("cat", stdin=secret + "." * (MAX_TAIL_BYTES - 24) + secret, secrets=[secret])
    assert result.stdout.endswith("..[redacted]")
    assert "OP" not in result.stdout


def test_masking_covers_json_escapes_and_nested_secrets():
    assert mask_secrets(r'a"é a\"é a\"\u00e9', ['a"é\n']) == "[redacted] [redacted] [redacted]"
    assert mask_secrets(r"a\\\"\\u00e9", ['a"é']) == "[redacted]"
    key = f"{'A' * 16}\n{'B' * 16}\n}}"
    indented_key = f"> {'A' * 16}\r\n> {'B' * 16} }}"
    assert mask_secrets(indented_key, [key]) == "> [redacted]\r\n> [redacted] }"
    assert mask_secrets("red red-hot", ["red", "red-hot", ""]) == "[redacted] [redacted]"


@pytest.mark.parametrize("path", ["hub.json", "~/hub.json"])
def test_kxm_secrets_are_not_inherited(working_directory, monkeypatch, path):
    monkeypatch.setenv("HOME", str(working_directory))
    write_files(
        working_directory,
        {"hub.json": [{"secretEnv": " JIRA_HOOK ", "signalSecretEnv": "CI_HOOK"}]},
    )
    withheld_names = "KXM_AUTH_TOKEN KXM_PROJECT_TOKENS KXM_SECRET_NPM KXM_WORKFLOW_SIGNAL_SECRET"
    withheld_names += " KXM_AGENT_ID KXM_AGENT_KEY JIRA_HOOK CI_HOOK INLINE_HOOK"
    retained = {"ANTHROPIC_API_KEY": "vendor-key", "KXM_STATE_HOME": "/state"}
    hub_variables = {
        "KXM_WEBHOOK_WORKFLOWS_FILE": path,
        "KXM_WEBHOOK_WORKFLOWS": '[{"secretEnv": "INLINE_HOOK", "secret": "literal"',
    }
    inherited = dict.fromkeys(withheld_names.split(), "secret") | retained | hub_variables
    overrides = {"NPM_TOKEN": "granted"}
    assert build_child_environment(overrides, inherited) == retained | overrides
