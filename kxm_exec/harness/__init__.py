"""Harnesses: the programs that run agents.

    harness = build_harnesses(harnesses_file_data)[name]
    errors = harness.find_capability_errors(writes=True, policy=step.tools)
    prompt = render_prompt(PromptContext(...))
    result = invoke_harness(harness, HarnessCall(writes=True), prompt, cwd=..., environment=...)

`result.process_result.status` identifies a timeout or a stop, `result.failure` describes any
failure, and `result.reply` is the trailing JSON object, or None if the output has none.
"""

from kxm_exec.harness.definition import (
    Conversation,
    Harness,
    HarnessCall,
    build_harnesses,
    format_unknown_harness,
)
from kxm_exec.harness.failures import FAILURE_CLASSES, FailureClass
from kxm_exec.harness.invocation import HarnessResult, invoke_harness
from kxm_exec.harness.prompt import (
    FailedGate,
    PreviousResult,
    PromptContext,
    ReplyCorrection,
    render_prompt,
)
from kxm_exec.harness.reply import AgentReply, parse_reply

__all__ = [
    "FAILURE_CLASSES",
    "AgentReply",
    "Conversation",
    "FailedGate",
    "FailureClass",
    "Harness",
    "HarnessCall",
    "HarnessResult",
    "PreviousResult",
    "PromptContext",
    "ReplyCorrection",
    "build_harnesses",
    "format_unknown_harness",
    "invoke_harness",
    "parse_reply",
    "render_prompt",
]
