"""The entries of a `notify` setting."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple, get_args

NotificationEvent = Literal["waiting", "blocked", "completed", "failed"]


class NotificationTarget(NamedTuple):
    """A command or a URL. Exactly one of `argv` and `url_variable` is set."""

    events: tuple[NotificationEvent, ...]
    argv: tuple[str, ...] = ()
    url_variable: str | None = None
    """The name of the environment variable that holds the URL, which is a secret."""

    def __str__(self) -> str:
        return f"`{self.argv[0]}`" if self.argv else f"the URL in {self.url_variable}"


def parse_targets(entries: Iterable[Mapping[str, Any]]) -> list[NotificationTarget]:
    """Return the target of each schema-validated `{on, argv | urlEnv}` entry."""
    return [
        NotificationTarget(
            events=tuple(entry.get("on", get_args(NotificationEvent))),
            argv=tuple(entry.get("argv", ())),
            url_variable=entry.get("urlEnv"),
        )
        for entry in entries
    ]


def list_url_variables(targets: Iterable[NotificationTarget]) -> list[str]:
    """Return the names of the variables that hold the URLs of `targets`."""
    return [target.url_variable for target in targets if target.url_variable]
