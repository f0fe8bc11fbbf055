"""Reports invalid placeholders and payload paths, and prompts over the size limit."""

from __future__ import annotations

from collections.abc import Iterator

from kxm_compile.diagnostics.document import Location
from kxm_compile.diagnostics.findings import Edit, Finding, Fix, build_warning
from kxm_compile.lint.rules.foreign_syntax import find_foreign_placeholders, is_in_code_span
from kxm_compile.lint.rules.matching import list_conditions
from kxm_compile.model.coordinator_prompt import MAX_PROMPT_LENGTH, CoordinatorPrompt
from kxm_compile.model.project import Project
from kxm_compile.model.template import PayloadPath, Template, parse_path, parse_template
from kxm_compile.model.workflow import Workflow

_RUNTIME_HINT = "put run-specific values in the run's prompt"


def check_webhook(workflow: Workflow) -> Iterator[Finding]:
    """Yield warnings for the templates and the filter paths of a hub workflow."""
    assert workflow.webhook
    document, definition_path = workflow.document, workflow.graph.key_path
    prompt, location = (
        CoordinatorPrompt(workflow),
        document.locate_value(*definition_path, "promptTemplate"),
    )
    template = prompt.template
    for source_text in dict.fromkeys(
        template.text[span.start : span.end] for span in template.malformed_spans
    ):
        yield build_warning(
            "placeholder_malformed",
            f"`{source_text}` is not a valid placeholder, "
            "so the coordinator receives it as literal text",
            location,
            help="write `{{dotted.path}}`, with only letters, digits, `_` and `-` in each key",
            data={"placeholder": source_text},
        )
    yield from _check_foreign_syntax(template, location)
    for path in dict.fromkeys(placeholder.path for placeholder in template.placeholders):
        yield from _check_payload_path(path, location, "the placeholder renders as empty text")
    for condition in list_conditions(workflow):
        if condition.path:
            is_only_condition = condition.key_path == (*definition_path, "filter")
            yield from _check_payload_path(
                parse_path(condition.path),
                document.locate_value(*condition.key_path, "path"),
                "no delivery starts a run" if is_only_condition else "the filter finds no value",
            )
    if subject := workflow.webhook.subject:
        location = document.locate_value(*definition_path, "subject")
        yield from _check_subject(parse_template(subject), location)
    if prompt.fixed_length > MAX_PROMPT_LENGTH:
        yield build_warning(
            "prompt_too_large",
            f"the coordinator's prompt has {prompt.fixed_length:,} characters before any payload "
            f"value, and the hub rejects every delivery over {MAX_PROMPT_LENGTH:,}",
            document.locate_key(*definition_path, "promptTemplate"),
            help="shorten `promptTemplate` or the stages' `instructions`: the prompt includes both",
            data={"length": prompt.fixed_length, "limit": MAX_PROMPT_LENGTH},
        )


def _check_subject(template: Template, location: Location) -> Iterator[Finding]:
    for span in template.malformed_spans:
        source_text = template.text[span.start : span.end]
        yield build_warning(
            "placeholder_malformed",
            f"`{source_text}` is not a valid placeholder, so it is the same in every subject",
            location,
            help="write `{{dotted.path}}`, with only letters, digits, `_` and `-` in each key",
            data={"placeholder": source_text},
        )
    yield from _check_foreign_syntax(template, location)
    for path in dict.fromkeys(placeholder.path for placeholder in template.placeholders):
        yield from _check_payload_path(path, location, "the subject is empty")


def _check_foreign_syntax(template: Template, location: Location) -> Iterator[Finding]:
    text = template.text
    placeholders = find_foreign_placeholders(text, include_ambiguous=not template.placeholders)
    pieces: list[str] = []
    replacements: dict[str, str | None] = {}
    offset = 0
    for span, path in placeholders:
        source = text[span.start : span.end]
        replacements[source] = "{{" + path + "}}" if path else None
        pieces += text[offset : span.start], replacements[source] or source
        offset = span.end
    fix = Fix((Edit(location, "".join(pieces) + text[offset:]),), safe=False)
    for source, replacement in replacements.items():
        yield build_warning(
            "placeholder_malformed",
            f"`{source}` is another template language's syntax, which the hub does not interpret",
            location,
            help=f"write `{replacement}`"
            if replacement
            else "write `{{dotted.path}}`; a template has no statements, filters or defaults",
            data={"placeholder": source},
            fix=fix if replacement else None,
        )


def describe_path_error(path: PayloadPath) -> str | None:
    """Return the reason that `path` is unlikely to resolve in any payload, or None."""
    if "" in path:
        return "has an empty key"
    if path[0] == "$":
        return "starts with `$`, but JSONPath is not supported"
    if path[-1].endswith("}"):
        return "is in braces, but a path is written without them"
    if any(key.endswith("]") for key in path) or any(map(_is_array_access, path[1:])):
        return "appears to index an array, but a path traverses only objects"
    return None


def _is_array_access(key: str) -> bool:
    # Longer numbers are more likely ids that key an object.
    return key in ("length", "*") or (key.isdecimal() and len(key) < 3)


def _check_payload_path(path: PayloadPath, location: Location, effect: str) -> Iterator[Finding]:
    if reason := describe_path_error(path):
        source_text = ".".join(path)
        yield build_warning(
            "path_unresolvable",
            f"`{source_text}` {reason}, so {effect}",
            location,
            help="join object keys with dots; a path that ends at an array returns the whole array",
            data={"path": source_text},
        )


def check_instructions(workflow: Workflow) -> Iterator[Finding]:
    """Yield a warning for each step whose instructions contain a placeholder."""
    for node in workflow.graph.nodes:
        # A step without `instructions` sends its `description` instead.
        field = "instructions" if node.instructions else "description"
        if placeholder := _find_placeholder(node.instructions or node.description):
            yield build_warning(
                "placeholder_not_rendered",
                f"`{placeholder}` is not rendered in `{node.id}`: instructions are not a template",
                workflow.document.locate_value(*node.key_path, field),
                help="move it to `promptTemplate`, as `{{dotted.path}}`"
                if workflow.webhook
                else _RUNTIME_HINT,
                step=node.id,
            )


def check_agent_instructions(project: Project) -> Iterator[Finding]:
    """Yield a warning for each agent's `purpose` or `instructions` that contains a placeholder."""
    for agent in filter(None, project.agents.values()):
        for field, text in (("purpose", agent.purpose), ("instructions", agent.instructions)):
            if placeholder := _find_placeholder(text):
                yield build_warning(
                    "placeholder_not_rendered",
                    f"`{placeholder}` is not rendered: an agent's `{field}` is not a template",
                    agent.document.locate_value(field),
                    help=_RUNTIME_HINT,
                )


def _find_placeholder(text: str) -> str | None:
    """Return the first placeholder in `text` that its author probably expects to be rendered."""
    for placeholder in parse_template(text).placeholders if "{{" in text else ():
        # After `$` it is another tool's syntax; after a backtick it is a quoted example.
        if not text.endswith(("$", "`"), 0, placeholder.span.start):
            return text[placeholder.span.start : placeholder.span.end]
    for span, path in find_foreign_placeholders(text):
        source = text[span.start : span.end]
        if "." in path and "{{" not in source and not is_in_code_span(text, span.start):
            return source
    return None
