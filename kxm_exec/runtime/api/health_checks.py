"""The checks of `kxm doctor`. None of them makes a billed call or creates a run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import psutil

from kxm_compile.base.errors import KxmError
from kxm_compile.base.formatting import format_list
from kxm_compile.base.paths import find_project_root
from kxm_compile.model.workflow import Workflow
from kxm_compile.pipeline.loading import ProjectLoader
from kxm_exec.base.directories import get_state_home
from kxm_exec.harness import Harness, build_harnesses
from kxm_exec.process import build_child_environment, find_program, run_process
from kxm_exec.runtime.api.runtime import Runtime
from kxm_exec.runtime.executors.child_environment import list_environment_notes
from kxm_exec.runtime.policy.route_assignment import assign_routes

VERSION_TIMEOUT_MS = 15_000
MAX_VERSION_LENGTH = 200
_NETWORK_FILE_SYSTEMS = {
    *("9p", "afpfs", "afs", "ceph", "cifs", "drvfs", "gpfs", "lustre", "nfs", "nfs4", "smb3"),
    *("smbfs", "vboxsf", "webdav", "fuse.gcsfuse", "fuse.glusterfs", "fuse.rclone", "fuse.s3fs"),
    "fuse.sshfs",
}


class CheckResult(NamedTuple):
    status: Literal["ok", "warning", "error"]
    subject: str
    message: str

    def to_json(self) -> dict[str, str]:
        return {"status": self.status, "subject": self.subject, "message": self.message}


def run_health_checks(workflow_name: str | None = None) -> list[CheckResult]:
    """Return the results for the machine and the current project, or only its `workflow_name`.

    Raises `run_workflow_unknown`, or `project_required` for a name outside a project.
    """
    results = [_check_version("git", "git", Path.cwd()), _check_file_system(get_state_home())]
    if workflow_name or find_project_root(Path.cwd()):
        results += _check_project(Runtime(read_only=True), workflow_name)
    else:
        message = "this directory is in no KXM project, so no workflow was checked; see `kxm init`"
        results.append(CheckResult("warning", "project", message))
        for harness in build_harnesses().values():
            result = _check_harness(harness, Path.cwd())
            results.append(result if result.status == "ok" else result._replace(status="warning"))
    return list(dict.fromkeys(results))


def _check_project(runtime: Runtime, workflow_name: str | None) -> Iterator[CheckResult]:
    try:
        if workflow_name:
            workflows = [runtime.load_workflow(workflow_name)]
        else:
            workflows = ProjectLoader(runtime.project_root).load_all_workflows()
    except KxmError as error:
        if workflow_name and error.code == "run_workflow_unknown":
            raise
        yield CheckResult("error", "project", str(error))
        return
    for harness in _list_harnesses(workflows):
        # The workflow's own check reports a missing program, with the steps that need it.
        if find_program(harness.program, runtime.project_root):
            yield _check_harness(harness, runtime.project_root)
    assert workflows[0].project
    # Listed separately, because they hold for every workflow, even one that has errors.
    environment_notes = list_environment_notes(workflows[0].project)
    for note in environment_notes:
        yield CheckResult("warning", "environment", note)
    checks_workspace = True
    for workflow in workflows:
        results = list(_check_workflow(runtime, workflow, checks_workspace))
        # Those checks run Git several times, and need to pass only once.
        checks_workspace &= results[0].status != "ok"
        yield from (result for result in results if result.message not in environment_notes)


def _check_workflow(
    runtime: Runtime, workflow: Workflow, checks_workspace: bool
) -> Iterator[CheckResult]:
    subject = f"workflow `{workflow.graph.id}`"
    try:
        notes = runtime.check_run(workflow, checks_workspace=checks_workspace)
    except KxmError as error:
        prerequisites = error.details.get("prerequisites", ())
        messages = [f"{', '.join(item['steps'])}: {item['message']}" for item in prerequisites]
        for message in messages or [str(error)]:
            yield CheckResult("error", subject, message)
        return
    yield CheckResult("ok", subject, _describe_prerequisites(workflow))
    for note in notes:
        yield CheckResult("warning", subject, note)


def _describe_prerequisites(workflow: Workflow) -> str:
    nodes = workflow.graph.nodes
    names_by_kind = {
        "gates": {node.gate for node in nodes if node.gate},
        "secrets": {grant.ref for node in nodes for grant in node.secrets if grant.required},
    }
    clauses = [
        f"{kind} {format_list(sorted(names))}" for kind, names in names_by_kind.items() if names
    ]
    return f"it can run; checked {'; '.join(clauses)}" if clauses else "it can run"


def _list_harnesses(workflows: Sequence[Workflow]) -> list[Harness]:
    harnesses_by_name = {}
    for workflow in workflows:
        assert workflow.project
        for node in workflow.graph.nodes:
            for member in assign_routes(workflow.project, node).members:
                harnesses_by_name[member.harness.name] = member.harness
    return list(harnesses_by_name.values())


def _check_harness(harness: Harness, cwd: Path) -> CheckResult:
    subject = f"harness `{harness.name}`"
    vendor_programs = {builtin.program for builtin in build_harnesses().values()}
    if Path(harness.program).name in vendor_programs:
        return _check_version(subject, harness.program, cwd)
    # Any other program might ignore `--version` and make a billed call.
    return CheckResult("ok", subject, f"{find_program(harness.program, cwd)} (version not checked)")


def _check_version(subject: str, program: str, cwd: Path) -> CheckResult:
    try:
        environment = build_child_environment({})
    except KxmError as error:
        return CheckResult("error", subject, str(error))
    result = run_process(
        [program, "--version"], cwd=cwd, environment=environment, timeout_ms=VERSION_TIMEOUT_MS
    )
    if result.status == "not_started":
        return CheckResult("error", subject, result.stderr)
    output = result.stdout.strip() or result.stderr.strip()
    first_line = output.partition("\n")[0][:MAX_VERSION_LENGTH] or "no output"
    if not result.succeeded:
        return CheckResult("error", subject, f"`{program} --version` {result}: {first_line}")
    return CheckResult("ok", subject, f"{first_line} ({find_program(program, cwd)})")


def _check_file_system(state_home: Path) -> CheckResult:
    path = state_home.resolve()
    mounts = [
        mount for mount in psutil.disk_partitions(True) if path.is_relative_to(mount.mountpoint)
    ]
    if not mounts:
        return CheckResult("warning", "store", f"the file system of {path} is unknown")
    # Of several mounts on one directory, the last one is visible.
    file_system = max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype
    location = f"{path} is on {file_system}"
    hint = "set KXM_STATE_HOME to a directory on a local disk"
    if file_system in _NETWORK_FILE_SYSTEMS:
        message = f"{location}, a network file system, where SQLite's WAL does not work; {hint}"
        return CheckResult("error", "store", message)
    if file_system in ("tmpfs", "ramfs"):
        return CheckResult("warning", "store", f"{location}, so a reboot loses all runs; {hint}")
    return CheckResult("ok", "store", location)
