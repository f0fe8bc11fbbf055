"""Harness definitions: their capabilities, and the command line for a call."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from kxm_compile.base.formatting import find_closest_match, format_list, format_suggestion
from kxm_compile.model.graph import ToolPolicy
from kxm_compile.model.project import HARNESSES_FILE

ArgumentTemplates = Sequence[str | Sequence[str]]
"""A nested list is a group, which is omitted when a placeholder in it has no value."""

COMMON_TOOLS = ("read", "grep", "glob", "edit", "write", "bash", "web-fetch", "web-search")
"""Tool names that are valid in a policy for every harness."""
DEFAULT_MODEL = "default"
"""The model name that selects the program's own default."""
MAX_ARGUMENT_BYTES = 128 * 1024 - 1 if sys.platform == "linux" else 960 * 1024
"""Linux limits each argument. macOS limits arguments and environment together, to 1 MiB."""
_PLACEHOLDER = re.compile(
    r"\{(model|qualifiedModel|vendor|effort|budget|tools|allowed|conversation|prompt"
    r"|disabledCodexServers)\}"
)


class Conversation(NamedTuple):
    id: str
    is_resumed: bool


@dataclass(frozen=True, slots=True)
class HarnessCall:
    """The parameters of one harness invocation."""

    model: str | None = None
    vendor: str | None = None
    effort: str | None = None
    writes: bool = False
    policy: ToolPolicy | None = None
    remaining_budget: float | None = None
    """The unspent part of the run's cost limit."""
    conversation: Conversation | None = None
    uses_hub_tools: bool = False
    """Whether to connect the hub's tools."""
    disabled_codex_servers: str | None = None
    """Set by `invoke_harness`, from the configuration files at that time."""


@dataclass(frozen=True, slots=True)
class Harness:
    name: str
    data: Mapping[str, Any]
    """The schema-validated entry from a harnesses file."""

    @property
    def program(self) -> str:
        return str(self.data["argv"][0])

    @property
    def output_format(self) -> str:
        return str(self.data.get("output", "text"))

    @property
    def reports_cost(self) -> bool:
        return bool(self.data.get("reportsCost", self.output_format in ("claude", "pi")))

    @property
    def takes_prompt_argument(self) -> bool:
        return "{prompt}" in str(self.data)

    @property
    def disables_codex_servers(self) -> bool:
        return "{disabledCodexServers}" in str(self.data.get("readArgv"))

    @property
    def supports_conversations(self) -> bool:
        return "conversation" in self.data

    @property
    def supports_mcp(self) -> bool:
        return "hubArgv" in self.data

    def find_capability_errors(
        self, *, writes: bool, policy: ToolPolicy | None = None
    ) -> list[str]:
        """Return a message for each reason that the harness cannot run such a step."""
        reasons = []
        mode, other_mode = ("write", "read") if writes else ("read", "write")
        if f"{other_mode}Argv" in self.data and f"{mode}Argv" not in self.data:
            mode_name = "writing" if writes else "read-only"
            reasons.append(f"has no {mode_name} mode: set `{mode}Argv` in {HARNESSES_FILE}")
        if policy and (policy.allow is not None or policy.deny):
            reasons += self._find_policy_errors(policy, mode)
        return [f"harness `{self.name}` {reason}" for reason in reasons]

    def build_argv(self, call: HarnessCall, prompt: str = "") -> list[str]:
        """Return the command line for `call`.

        Each placeholder is substituted once, and a value is never split into several arguments.
        """
        conversation_mode = "none"
        if call.conversation:
            conversation_mode = "resume" if call.conversation.is_resumed else "start"
        templates: ArgumentTemplates = [
            *self.data["argv"],
            *self.data.get("writeArgv" if call.writes else "readArgv", ()),
            *(self.data.get("hubArgv", ()) if call.uses_hub_tools else ()),
            *self.data.get("conversation", {}).get(conversation_mode, ()),
        ]
        values = self._build_placeholder_values(call) | {"prompt": prompt}
        unset = {name for name, value in values.items() if value is None}
        if call.model == DEFAULT_MODEL:
            unset |= {"model", "qualifiedModel", "vendor"}
        included = [
            entry
            for entry in templates
            if isinstance(entry, str) or unset.isdisjoint(_PLACEHOLDER.findall(" ".join(entry)))
        ]
        return [
            _PLACEHOLDER.sub(lambda match: values[match[1]] or "", template)
            for template in _flatten_arguments(included)
        ]

    def find_prompt_error(self, call: HarnessCall, prompt: str) -> str | None:
        """Return why `prompt` cannot be passed as the `{prompt}` argument, or None if it can."""
        arguments = self.build_argv(call, prompt)
        byte_count = max(len(argument.encode(errors="replace")) for argument in arguments)
        if byte_count > MAX_ARGUMENT_BYTES:
            reason = f"it needs {byte_count:,} bytes, and the limit is {MAX_ARGUMENT_BYTES:,}"
        elif any("\0" in argument for argument in arguments):
            reason = "it contains a NUL character"
        else:
            return None
        return (
            f"harness `{self.name}` cannot take the prompt as its `{{prompt}}` argument: {reason}; "
            "write the text to a file and name that file in the prompt"
        )

    def _find_policy_errors(self, policy: ToolPolicy, mode: str) -> list[str]:
        templates = _flatten_arguments([*self.data["argv"], *self.data.get(f"{mode}Argv", ())])
        if not any("{tools}" in template for template in templates):
            return ["cannot enforce `allow` or `deny`: use a `preset` alone"]
        harness_tools = self._get_tool_names("read", "write", "optional")
        known_tools = dict.fromkeys([*harness_tools, *COMMON_TOOLS])
        return [
            f"has no tool `{name}`: {format_suggestion(name, known_tools)}"
            for name in (*(policy.allow or ()), *policy.deny)
            if name not in known_tools
        ]

    def _build_placeholder_values(self, call: HarnessCall) -> dict[str, str | None]:
        policy = call.policy or ToolPolicy()
        groups = ["read"]
        if call.writes:
            groups.append("write")
        if policy.allow is not None:
            groups.append("optional")
        available_tools = self._get_tool_names(*groups)
        denied_tools = {available_tools.get(name) for name in policy.deny}
        enabled_tools = [
            tool
            for name, tool in available_tools.items()
            if tool not in denied_tools and (policy.allow is None or name in policy.allow)
        ]
        tools = ",".join(dict.fromkeys(enabled_tools))
        needs_vendor_prefix = call.model and call.vendor and "/" not in call.model
        return {
            "model": call.model,
            "qualifiedModel": f"{call.vendor}/{call.model}" if needs_vendor_prefix else call.model,
            "vendor": call.vendor,
            "effort": self.data.get("efforts", {}).get(call.effort, call.effort),
            # A program may interpret 0 as unlimited, or reject it.
            "budget": None
            if call.remaining_budget is None
            else f"{max(call.remaining_budget, 0.0001):.4f}",
            "tools": tools,
            "allowed": None if policy.allow is None else tools,
            "conversation": call.conversation.id if call.conversation else None,
            "disabledCodexServers": call.disabled_codex_servers,
        }

    def _get_tool_names(self, *groups: str) -> dict[str, str]:
        """Map the workflow name of each tool in `groups` to the program's name for it."""
        table = self.data.get("tools", {})
        return {name: tool for group in groups for name, tool in table.get(group, {}).items()}


def build_harnesses(project_file: Mapping[str, Any] | None = None) -> dict[str, Harness]:
    """Return all harnesses by name. Entries of `project_file` replace built-in ones."""
    entries = _load_builtin_entries() | (project_file["harnesses"] if project_file else {})
    return {name: Harness(name, data) for name, data in entries.items()}


def format_unknown_harness(name: str, known_names: Iterable[str]) -> str:
    """Return the error message for a harness `name` that is not in `known_names`."""
    names = sorted(known_names)
    if match := find_closest_match(name, names):
        return f"there is no harness `{name}`: did you mean `{match}`?"
    return (
        f"there is no harness `{name}`, only {format_list(names)}: any other program takes a few "
        f"lines in {HARNESSES_FILE} (see docs/harnesses.md)"
    )


@cache
def _load_builtin_entries() -> Any:
    import yaml

    text = Path(__file__).with_name("builtin.yaml").read_text(encoding="utf-8")
    return yaml.load(text, yaml.CSafeLoader)["harnesses"]


def _flatten_arguments(arguments: ArgumentTemplates) -> list[str]:
    flattened: list[str] = []
    for entry in arguments:
        flattened += [entry] if isinstance(entry, str) else entry
    return flattened
