"""Renders DOT as an image, with the system's Graphviz or else the copy in pygraphviz's wheel."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from shutil import which
from typing import Literal

import graphviz

from kxm_compile.base.errors import KxmError

MAX_HIGH_DPI_BOXES = 40


def render_image(source: str, format: Literal["svg", "png"], box_count: int) -> bytes:
    """Return the DOT `source` as an image. Raises `KxmError` if Graphviz is unavailable."""
    if format == "png" and box_count <= MAX_HIGH_DPI_BOXES:
        source = source.replace("{", "{ dpi=144", 1)
    if which("dot"):
        # Some systems package `dot` separately from the required plug-ins.
        with suppress(graphviz.CalledProcessError):
            return bytes(graphviz.pipe("dot", format, source.encode(), quiet=True))
    try:
        from pygraphviz import AGraph
    except ImportError as error:
        raise KxmError(
            "graphviz_unavailable",
            "install Graphviz (`apt install graphviz`), or use --format mermaid or dot:"
            f" the bundled copy failed to load ({error})",
        ) from error
    with _suppress_stderr():
        return bytes(AGraph(string=source).draw(format=format, prog="nop2"))


@contextmanager
def _suppress_stderr() -> Iterator[None]:
    """Discard the warnings about system settings that the bundled Fontconfig writes to fd 2."""
    sys.stderr.flush()
    saved_descriptor = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as null_device, warnings.catch_warnings(action="ignore"):
            os.dup2(null_device.fileno(), 2)
            yield
    finally:
        os.dup2(saved_descriptor, 2)
        os.close(saved_descriptor)
