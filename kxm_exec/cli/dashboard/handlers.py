"""The handler of `kxm dash`."""

from __future__ import annotations

import asyncio
import threading
import webbrowser

from kxm_compile.base.terminal import escape_line
from kxm_exec.cli.framework.options import get_workspace_option, is_dry_run
from kxm_exec.cli.framework.output import print_result
from kxm_exec.dashboard.server import serve_dashboard
from kxm_exec.queries.planes import Planes


def start_dashboard(port: int | None, no_open: bool) -> None:
    """Serve until a stop signal. Raises `project_required` or `port_unavailable`."""
    planes = Planes.discover(get_workspace_option())
    if is_dry_run():
        subject = planes.project_root or "the hub"
        print_result(escape_line(f"would serve a dashboard for {subject}"), dryRun=True)
        return

    def announce_url(url: str) -> None:
        print_result(f"kxm dash is at {url}\nCtrl-C stops the dashboard, but no run", url=url)
        if not no_open:
            # Some browsers' launchers block until the browser exits.
            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()

    asyncio.run(serve_dashboard(planes, port, announce_url))
