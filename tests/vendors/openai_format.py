"""The streaming Responses API of Codex. The error bodies are not captured ones."""

import json
import shlex

from tests.vendors.responses import (
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    CallMcpTool,
    ReadFile,
    RunCommand,
    Text,
    WriteFile,
)

_ERRORS = {
    "rate_limit": (429, "rate_limit_exceeded", "Rate limit reached for requests."),
    "authentication": (401, "invalid_api_key", "Incorrect API key provided."),
    "provider_unavailable": (500, "server_error", "The server had an error."),
    "quota": (429, "insufficient_quota", "You exceeded your current quota."),
    "context_overflow": (400, "context_length_exceeded", "Your input exceeds the context window."),
    "unknown": (400, "invalid_value", "The request is malformed."),
}


def build_error(failure_class):
    status, code, message = _ERRORS[failure_class]
    return status, {"error": {"type": code, "code": code, "message": message}}


def build_events(response, request, response_id):
    if isinstance(response, Text):
        content = [{"type": "output_text", "text": response.text}]
        item = {"type": "message", "role": "assistant", "content": content}
    else:
        item = {"type": "custom_tool_call", "call_id": f"call_{response_id}", "name": "exec"}
        item["input"] = f"text(JSON.stringify(await tools.{_build_tool_call(response)}))"
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
    usage["total_tokens"] = INPUT_TOKENS + OUTPUT_TOKENS
    return [
        {"type": "response.created", "response": {"id": f"resp_{response_id}"}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": f"resp_{response_id}", "usage": usage}},
    ]


def _build_tool_call(response):
    """Return the JavaScript call with which Codex's models use a tool."""
    match response:
        case ReadFile(path):
            name, argument = "exec_command", {"cmd": f"cat {shlex.quote(path)}"}
        case WriteFile(path, content):
            lines = "".join(f"+{line}\n" for line in content.splitlines())
            name = "apply_patch"
            argument = f"*** Begin Patch\n*** Add File: {path}\n{lines}*** End Patch"
        case RunCommand(command):
            name, argument = "exec_command", {"cmd": command}
        case CallMcpTool(server, tool_name, argument):
            name = f"mcp__{server}__{tool_name}"
    return f"{name}({json.dumps(argument)})"
