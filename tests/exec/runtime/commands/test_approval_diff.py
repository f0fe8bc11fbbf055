"""The approval prompt's `d` key, on a pseudo-terminal."""

from tests.exec.runtime.commands.repositories import create_repository
from tests.exec.runtime.terminal import Terminal
from tests.support import build_step
from tests.support.projects import TO_TERMINAL, WRITE_ACCESS


def test_d_prints_the_diff_and_asks_again(project):
    create_repository(
        project,
        build_step("write", {"passed": "ok"}, repositories=WRITE_ACCESS),
        build_step("ok", TO_TERMINAL, "approval"),
        agent_script=r"printf 'added\033]0;title\007 caf\351\n' > new.txt; print_outcome passed",
    )
    terminal = Terminal(project, "run")
    output = terminal.send_keys_after("answer later: ", "d\n")
    assert "new.txt" in output and "+added" not in output
    output = terminal.send_keys_after("answer later: ", "y\n")
    assert "+added" in output and "\x1b]0;" not in output
    terminal.send_keys_after("Reason (optional):", "\n")
    terminal.read_until("completed after")
    assert terminal.process.wait() == 0
