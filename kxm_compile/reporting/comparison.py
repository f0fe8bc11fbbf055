"""Formats a comparison of two versions as text, or as Markdown for a pull request."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from kxm_compile.base.formatting import format_count
from kxm_compile.base.terminal import escape_line
from kxm_compile.diff.results import EFFECTS, Change, Comparison, WorkflowComparison
from kxm_compile.reporting.markdown import MAX_SUMMARY_BYTES, format_code, format_inline

_EFFECT_STYLES = {"weakens": "1;31", "strengthens": "1;32", "neutral": "1;36"}
_EFFECT_WIDTH = max(map(len, EFFECTS))


class Figure(NamedTuple):
    """A formatted quantity in both versions, such as a bound or a forecast."""

    name: str
    before: str
    after: str


class ComparisonReport(NamedTuple):
    comparison: Comparison
    old_name: str
    new_name: str
    figures: Mapping[int, Sequence[Figure]]
    """By index in `comparison.workflows`."""

    def list_sections(self) -> Iterator[tuple[WorkflowComparison, Sequence[Figure]]]:
        """Yield each changed workflow with its figures."""
        for index, workflow in enumerate(self.comparison.workflows):
            if workflow.changes:
                yield workflow, self.figures.get(index, ())

    def format_headline(self) -> str:
        counts = Counter(change.effect for change in self.comparison.changes)
        versions = f"from {self.old_name} to {self.new_name}"
        if not counts:
            workflows = format_count(len(self.comparison.workflows), "workflow")
            return f"no changes in {workflows} {versions}"
        effects = {
            "weakening": counts["weakens"],
            "strengthening": counts["strengthens"],
            "neutral": counts["neutral"],
        }
        details = ", ".join(f"{count} {name}" for name, count in effects.items() if count)
        return f"{format_count(counts.total(), 'change')} {versions}: {details}"


def render_comparison_text(report: ComparisonReport, *, color: bool = False) -> str:
    """Return the report for a terminal. If `color`, include ANSI styles."""
    lines = []
    for workflow, figures in report.list_sections():
        lines.append(escape_line(f"{workflow.id} ({workflow.file})"))
        for change in workflow.changes:
            effect = change.effect.ljust(_EFFECT_WIDTH)
            if color:
                effect = f"\x1b[{_EFFECT_STYLES[change.effect]}m{effect}\x1b[0m"
            lines.append(f"  {effect}  {escape_line(change.message)} [{change.kind}]")
            details = list(change.text_diff)
            if change.trace is not None:
                details.append(f"trace: {change.trace or '(every step passes)'}")
            lines += [" " * (_EFFECT_WIDTH + 4) + escape_line(detail) for detail in details]
        changed_figures, unchanged_text = _fold_figures(figures)
        for name, before, after in changed_figures:
            lines.append(escape_line(f"  {name}: {before} -> {after}"))
        if unchanged_text:
            line = escape_line(f"  unchanged: {unchanged_text}")
            lines.append(f"\x1b[2m{line}\x1b[0m" if color else line)
        lines.append("")
    return "\n".join([*lines, escape_line(report.format_headline())])


def render_comparison_markdown(report: ComparisonReport) -> str:
    """Return the report as Markdown, truncated to the size limit of a job summary."""
    lines = ["## kxm diff", "", format_inline(report.format_headline())]
    size_bytes = 0
    for line in _iter_markdown_lines(report):
        size_bytes += len(line.encode("utf-8")) + 1
        if size_bytes > MAX_SUMMARY_BYTES:
            lines += ["", "The report is truncated. Run `kxm diff` to see every change."]
            break
        lines.append(line)
    return "\n".join(lines)


def _iter_markdown_lines(report: ComparisonReport) -> Iterator[str]:
    for workflow, figures in report.list_sections():
        yield from ("", f"### {format_code(workflow.id)} in {format_code(workflow.file)}", "")
        yield from ("| Effect | Kind | Change |", "|---|---|---|")
        yield from map(_format_markdown_row, workflow.changes)
        changed_figures, unchanged_text = _fold_figures(figures)
        if changed_figures:
            yield from ("", "| One run | Before | After |", "|---|---|---|")
            yield from (f"| {' | '.join(map(format_inline, row))} |" for row in changed_figures)
        if unchanged_text:
            yield from ("", format_inline(f"Unchanged: {unchanged_text}."))


def _fold_figures(figures: Sequence[Figure]) -> tuple[list[Figure], str]:
    """Return the figures that changed, and one line for all others."""
    unchanged = [f"{name} {after}" for name, before, after in figures if before == after]
    return [figure for figure in figures if figure.before != figure.after], "; ".join(unchanged)


def _format_markdown_row(change: Change) -> str:
    parts = [format_inline(change.message), *map(format_code, change.text_diff)]
    if change.trace is not None:
        parts.append(f"trace: {format_code(change.trace) if change.trace else 'every step passes'}")
    effect = "**weakens**" if change.effect == "weakens" else change.effect
    return f"| {effect} | {format_code(change.kind)} | {'<br>'.join(parts)} |"
