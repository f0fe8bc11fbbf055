"""`kxm graph`."""

import json

from tests.exec.cli.examples import DEFAULT_WORKFLOW, replace_text
from tests.support import run_kxm, write_files


def test_file_extension_selects_the_format(repair_project):
    prefixes = {"a.png": b"\x89PNG", "b.mmd": b"flowchart", "out/c.dot": b"digraph"}
    for name, prefix in prefixes.items():
        assert run_kxm("graph", DEFAULT_WORKFLOW, "-o", name).returncode == 0
        assert (repair_project / name).read_bytes().startswith(prefix)
    assert run_kxm("graph", DEFAULT_WORKFLOW, "-o", "d.bmp").returncode == 2
    assert (
        run_kxm("graph", DEFAULT_WORKFLOW, "-o", DEFAULT_WORKFLOW, "--format", "dot").returncode
        == 2
    )


def test_refresh_redraws_only_outdated_diagrams(repair_project):
    write_files(
        repair_project,
        {"docs/logo.svg": "<svg/>", "docs/piped.svg": run_kxm("graph", DEFAULT_WORKFLOW).stdout},
    )
    run_kxm("graph", ".", "--id", "reviewed", "-o", "docs/reviewed.svg")
    assert run_kxm("graph", "--refresh").returncode == 0
    replace_text(repair_project / DEFAULT_WORKFLOW, "maxTransitions: 2", "maxTransitions: 3")
    process = run_kxm("graph", "--refresh")
    assert (process.returncode, process.stdout) == (1, "redrew docs/piped.svg\n")
    assert "only 2 can finish" in (repair_project / "docs/piped.svg").read_text(encoding="utf-8")
    assert run_kxm("graph", "--refresh").returncode == 0


def test_diagram_drawn_by_id_contains_no_absolute_path(repair_project):
    assert run_kxm("graph", "reviewed", "-o", "flow.svg").returncode == 0
    assert str(repair_project) not in (repair_project / "flow.svg").read_text(encoding="utf-8")
    assert run_kxm("graph", "--refresh").stdout == "every diagram is current\n"


def test_run_option_draws_the_path_taken(repair_project):
    process = run_kxm("run", "--simulated", "--trace", "verify:implementation-failure", "--json")
    run_id = json.loads(process.stdout)["run"]["id"]
    assert "(max 2, taken once)" in run_kxm("graph", "--run", run_id[:12]).stdout
    assert "run_not_found" in run_kxm("graph", "--run", "run_" + "0" * 32).stderr
