"""The handler of `kxm hub view`."""

import sys

from kxm_compile.base.formatting import format_count
from kxm_exec.cli.framework.output import ExitCode, print_result
from kxm_exec.client import Hub, HubError
from kxm_exec.client.transport import is_loopback


def print_hub_health() -> None:
    """Print the health and readiness checks, and exit 1 if either fails. Raises `Unreachable`."""
    hub = Hub.from_environment()
    health = hub.health()
    try:
        readiness = hub.ready()
    except HubError as error:
        readiness = {**error.details, "ok": False}
    scope = "loopback" if is_loopback(hub.url) else "remote"
    is_healthy = health.get("ok") is True
    is_ready = readiness.get("ok") is True
    lines = [f"hub health={is_healthy} ready={is_ready} · {scope} hub".lower()]
    for export_kind, run_count in readiness.get("exportFailures", {}).items():
        if run_count:
            lines.append(
                f"warning: cannot write the {export_kind} of {format_count(run_count, 'run')};"
                f" the hub retries, and delays the purge; see `{export_kind}_failed` in its log"
            )
    ok = is_healthy and is_ready
    target = {"url": hub.url, "scope": scope}
    print_result("\n".join(lines), ok=ok, target=target, health=health, ready=readiness)
    if not ok:
        sys.exit(ExitCode.FAILED)
