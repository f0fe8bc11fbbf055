"""Renders templates and diagrams. Every value is escaped unless it is `Markup`."""

from __future__ import annotations

import re
import threading
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from kxm_compile.base.formatting import format_count
from kxm_compile.base.terminal import escape_unprintable
from kxm_compile.drawing.diagram import Diagram
from kxm_compile.drawing.dot import render_dot
from kxm_compile.drawing.images import render_image
from kxm_exec.base.clock import format_iso, now_ms, parse_iso
from kxm_exec.base.units import format_duration, format_money, format_percentage, format_probability

_AGE_UNITS = (("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000))
# The bundled Graphviz is not thread-safe.
_graphviz_lock = threading.Lock()


def render_template(name: str, /, **variables: Any) -> str:
    """Return the HTML of `templates/NAME.html.jinja`."""
    return _environment.get_template(f"{name}.html.jinja").render(variables)


def compile_templates() -> None:
    """Compile every template, so that no request has to."""
    for name in _environment.list_templates():
        _environment.get_template(name)


def render_svg(diagram: Diagram) -> Markup:
    """Return `diagram` as an `svg` element. Raises `graphviz_unavailable`."""
    return _render_dot_source(render_dot(diagram), len(diagram.boxes))


@lru_cache(maxsize=128)
def _render_dot_source(source: str, box_count: int) -> Markup:
    with _graphviz_lock:
        svg = render_image(source, "svg", box_count).decode()
    # The ids would collide between diagrams, and the titles would show them as tooltips.
    svg = re.sub(r'(?<=<g) id="\w+"|<title>.*?</title>|<!--.*?-->', "", svg[svg.index("<svg") :])
    return Markup(svg)


def _format_age(timestamp_ms: int) -> str:
    age_ms = now_ms() - timestamp_ms
    for suffix, unit_ms in _AGE_UNITS:
        if age_ms >= unit_ms:
            return f"{age_ms // unit_ms}{suffix} ago"
    return "now"


def _format_inline_code(text: object) -> Markup:
    """Return `text`, escaped, with each span in backticks as a `code` element."""
    escaped_text = str(escape(escape_unprintable(str(text))))
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", escaped_text))


def _finalize_value(value: Any) -> Any:
    if isinstance(value, str) and not isinstance(value, Markup):
        return escape_unprintable(value)
    return "" if value is None else value


_environment = Environment(
    loader=PackageLoader("kxm_exec.dashboard"),
    autoescape=True,
    auto_reload=False,
    finalize=_finalize_value,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_environment.globals["now_ms"] = now_ms
_environment.filters.update(
    age=_format_age,
    count_of=format_count,
    duration=format_duration,
    inline_code=_format_inline_code,
    iso=format_iso,
    money=format_money,
    parse_iso=parse_iso,
    path_segment=lambda text: quote(text, safe="", errors="replace"),
    percent=format_probability,
    svg=render_svg,
    whole_percent=format_percentage,
)
