"""Renders a diagram as a Mermaid flowchart."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from kxm_compile.drawing.diagram import Diagram, Emphasis
from kxm_compile.drawing.palette import SHAPE_COLORS, TEXT_COLOR

_BRACKETS = {
    "agent": ("(", ")"),
    "stage": ("(", ")"),
    "moa": ("[[", "]]"),
    "gate": ("{{", "}}"),
    "approval": ("[/", "\\]"),
    "wait": (">", "]"),
    "start": ("((", "))"),
    "finish": ("([", "])"),
}
_SYNTAX_CHARACTERS = re.compile(
    r"""
    [!-'*+/:-@\[-^`{-~]                # HTML, Markdown and flowchart punctuation
    | (?<![^\W_])[-_] | _(?![^\W_])    # list markers and emphasis
    | (?<=\d)[.)](?=\ )                # ordered list markers
    | (?<=direction)\s                 # a statement, even inside a quoted label
    | [\ufb02\u00b6]                   # the placeholders that Mermaid uses for entities
    """,
    re.VERBOSE,
)
# Mermaid interprets these after it decodes entities, unless an element splits them: `$$` starts a
# formula, `:fa-` names an icon, `\n` breaks the line, and a placeholder becomes an entity.
# The element is `<b>`, because Mermaid 13 prints most others as text.
_DECODED_SEQUENCES = re.compile(
    "#36;(?=#36;)|#58;(?=fa-)|#92;(?=n)|#64258;(?=\u00b0)|#182;(?=\u00df)"
)


def render_mermaid(diagram: Diagram) -> str:
    """Return the Mermaid source of `diagram`."""
    return "flowchart TD\n" + "".join(f"    {line}\n" for line in _iter_statements(diagram))


def _iter_statements(diagram: Diagram) -> Iterator[str]:
    classes = set()

    def format_node(name: str, shape: str, style: str, emphasis: Emphasis, label: str) -> str:
        if emphasis in SHAPE_COLORS:
            style = emphasis
        classes.add(style)
        opening, closing = _BRACKETS[shape]
        return f"{name}{opening}{label}{closing}:::{style}Box"

    for box in diagram.boxes:
        label = _format_label([box.title or " ", *box.details, *box.warnings])
        yield format_node(box.id, box.shape, box.shape, box.emphasis, label)
    for arrow in diagram.arrows:
        if arrow.emphasis == "taken" or (arrow.emphasis, arrow.role) == ("plain", "main"):
            link = "==>"
        else:
            link = "-.->" if arrow.role == "loop" else "-->"
        if label_lines := [*arrow.lines, *arrow.warnings]:
            link += f"|{_format_label(label_lines)}|"
        yield f"{arrow.source} {link} {arrow.target}"
    for index, terminal in enumerate(diagram.terminal_arrows):
        label = _format_label([terminal.destination])
        yield format_node(
            f"exit{index}", "finish", terminal.terminal_status, terminal.emphasis, label
        )
        link = "==>" if terminal.emphasis == "taken" else "-->"
        label_lines = [*terminal.lines, *terminal.warnings]
        yield f"{terminal.source} {link}|{_format_label(label_lines)}| exit{index}"
    for name in sorted(classes):
        fill, stroke = SHAPE_COLORS[name]
        yield f"classDef {name}Box fill:{fill},stroke:{stroke},color:{TEXT_COLOR}"


def _format_label(lines: Iterable[str]) -> str:
    return f'"{"<br>".join(map(_escape_text, lines))}"'


def _escape_text(text: str) -> str:
    """Return `text` with numeric entities for every character that Mermaid would interpret."""
    # HTML collapses consecutive spaces. Graphviz makes the same substitution in an SVG.
    text = re.sub("(?<= ) ", "\N{NO-BREAK SPACE}", text)
    encoded = _SYNTAX_CHARACTERS.sub(lambda match: f"#{ord(match[0])};", text)
    return _DECODED_SEQUENCES.sub(r"\g<0><b></b>", encoded)
