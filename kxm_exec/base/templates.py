"""Loads plain-text Jinja templates from a module's directory."""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jinja2 import Template


@cache
def load_template(module_file: str, name: str) -> Template:
    """Return the template `name` from the directory that contains `module_file`."""
    from jinja2 import StrictUndefined, Template

    template: Template = Template(
        (Path(module_file).parent / name).read_text(encoding="utf-8"),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        undefined=StrictUndefined,
    )
    return template
