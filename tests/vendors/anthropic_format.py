"""The streaming Messages API of Claude Code and Pi. The error bodies are not captured ones."""

import json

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
    "rate_limit": (429, "rate_limit_error", "This request would exceed your rate limit."),
    "authentication": (401, "authentication_error", "invalid x-api-key"),
    "provider_unavailable": (500, "api_error", "Internal server error"),
    "quota": (400, "invalid_request_error", "Your credit balance is too low to access the API."),
    "context_overflow": (
        400,
        "invalid_request_error",
        "prompt is too long: 1200000 tokens > 1000000 maximum",
    ),
    "unknown": (400, "invalid_request_error", "The request is malformed."),
}


def build_error(failure_class):
    status, error_type, message = _ERRORS[failure_class]
    return status, {"type": "error", "error": {"type": error_type, "message": message}}


def build_events(response, request, response_id):
    if isinstance(response, Text):
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": response.text}
    else:
        name, arguments = _build_tool_call(response, request)
        block = {"type": "tool_use", "id": f"toolu_{response_id}", "name": name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
    message = {
        "id": f"msg_{response_id}",
        "type": "message",
        "role": "assistant",
        "model": request.model,
        "content": [],
        "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": 0},
    }
    stop = {"stop_reason": "end_turn" if isinstance(response, Text) else "tool_use"}
    return [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": {"output_tokens": OUTPUT_TOKENS}},
        {"type": "message_stop"},
    ]


def _build_tool_call(response, request):
    is_claude = request.headers["user-agent"].startswith("claude")
    path_key = "file_path" if is_claude else "path"
    match response:
        case ReadFile(path):
            name, arguments = "read", {path_key: path}
        case WriteFile(path, content):
            name, arguments = "write", {path_key: path, "content": content}
        case RunCommand(command):
            name, arguments = "bash", {"command": command}
        case CallMcpTool(server, name, arguments):
            return f"mcp__{server}__{name}", arguments
    return name.title() if is_claude else name, arguments
