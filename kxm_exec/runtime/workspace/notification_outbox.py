"""Records which notifications were delivered. The journal defines which ones exist.

A marker file for each run and target says that some may be undelivered. It is created before the
run's status can change, so no crash loses a notification.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from kxm_compile.base.files import write_atomic
from kxm_exec.base.files import try_lock_file
from kxm_exec.notifications.targets import NotificationTarget, parse_targets

if TYPE_CHECKING:
    from kxm_compile.model.project import Project

_MARKER_DIRECTORY = "notifications"


def get_notification_targets(project: Project) -> list[NotificationTarget]:
    """Return the `notify` entries of the project's `runtime.yaml`."""
    # Imported here, so that listing the outboxes loads no compiler code.
    from kxm_compile.model.project import RUNTIME_FILE

    settings = project.get_file_data(RUNTIME_FILE) or {}
    return parse_targets(settings.get("notify", ()))


class Outbox(NamedTuple):
    """The delivery state of one run for one target."""

    state_path: Path
    run_id: str
    target_index: int

    @property
    def marker_path(self) -> Path:
        return self.state_path / _MARKER_DIRECTORY / f"{self.run_id}.{self.target_index}"

    def create_marker(self) -> None:
        """Record durably that the outbox may have undelivered notifications."""
        if not self.marker_path.exists():
            self.marker_path.parent.mkdir(mode=0o700, exist_ok=True)
            write_atomic(self.marker_path, b"", durable=True)

    def try_lock_receipts(self, log_directory: Path) -> BinaryIO | None:
        """Return the receipt file, open for appending, or None if another process is delivering."""
        return try_lock_file(log_directory / f"notified-{self.target_index}.txt")


def list_outboxes(state_path: Path) -> list[Outbox]:
    """Return the outboxes that may have undelivered notifications."""
    paths = sorted((state_path / _MARKER_DIRECTORY).glob("run_*.*"))
    return [
        Outbox(state_path, path.stem, int(path.suffix[1:]))
        for path in paths
        if path.suffix[1:].isdecimal()
    ]
