"""The files, arguments and environment of a rule's example."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

FILL_PLACEHOLDER = "{fill}"


@dataclass(frozen=True, slots=True)
class ExampleFile:
    """The content of one example file, or the target of a symlink."""

    text: str = ""
    fill: str = ""
    """Repeated `times` times to replace `FILL_PLACEHOLDER`, to describe a large file briefly."""
    times: int = 0
    encoding: str = "utf-8"
    link: str | None = None

    def write_to(self, path: Path) -> None:
        """Create the file or symlink at `path`, with its parent directories."""
        path.parent.mkdir(parents=True, exist_ok=True)
        if self.link:
            path.symlink_to(self.link)
        else:
            text = self.text.replace(FILL_PLACEHOLDER, self._expand_fill())
            path.write_bytes(text.encode(self.encoding))

    def _expand_fill(self) -> str:
        if "{n}" not in self.fill:
            return self.fill * self.times
        return "".join(self.fill.replace("{n}", str(index)) for index in range(self.times))


@dataclass(frozen=True, slots=True)
class Example:
    """The input files, command arguments and environment variables of one invocation."""

    files: Mapping[str, ExampleFile]
    args: tuple[str, ...] = (".",)
    env: Mapping[str, str] = field(default_factory=dict)

    def write_files(self, directory: Path) -> None:
        """Create the example's files under `directory`."""
        for name, file in self.files.items():
            file.write_to(directory / name)


def apply_changes(
    files: Mapping[str, ExampleFile], changes: Mapping[str, Any]
) -> dict[str, ExampleFile]:
    """Return a copy of `files` with the `changes` of an `example` or `repair` table applied."""
    result = dict(files)
    for name, change in changes.items():
        if change is False:
            del result[name]
        elif isinstance(change, str):
            result[name] = ExampleFile(change)
        elif isinstance(change, list):
            result[name] = ExampleFile(_apply_replacements(result[name].text, change))
        else:
            result[name] = ExampleFile(**change)
    return result


def _apply_replacements(text: str, replacements: list[list[str]]) -> str:
    for old, new in replacements:
        assert text.count(old) == 1, f"{old!r} must occur once in:\n{text}"
        text = text.replace(old, new)
    return text
