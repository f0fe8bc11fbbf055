"""The tools that agents call. Their descriptions are written for a model to read."""

from __future__ import annotations

from typing import Any

from kxm_exec.client.agent import Agent
from kxm_exec.client.fanout import MAX_FANOUT_TIMEOUT_MS, fan_out_request
from kxm_exec.client.hub import Record
from kxm_exec.integrations.agent_tools.tool import AgentTool, ToolArgument

_STRING = {"type": "string"}
_BOOLEAN = {"type": "boolean"}
_INTEGER = {"type": "integer"}
_STRING_ARRAY = {"type": "array", "items": _STRING}


def _build_enum_schema(names: str) -> Record:
    return {"type": "string", "enum": names.split()}


def _build_object_schema(**properties: Record) -> Record:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _build_timeout_argument(max_timeout_ms: int) -> ToolArgument:
    schema = _INTEGER | {"minimum": 0, "maximum": max_timeout_ms}
    return ToolArgument(
        "timeoutMs", f"Timeout; the maximum and default is {max_timeout_ms}.", schema
    )


_RUN_ID = ToolArgument("runId", "The run's id, from the first line of its prompt.", required=True)
_STAGE_ID = ToolArgument("stageId", "The run's currentStage.", required=True)
_EVIDENCE = ToolArgument(
    "evidence",
    "An object with a string of up to 1,000 characters for each required evidence key.",
    {"type": "object", "additionalProperties": _STRING},
)
_EVIDENCE_REFS = ToolArgument(
    "evidenceRefs",
    'For each key with a peer policy, the replied requests: {"key": {"messageIds": [...]}}.',
    {"type": "object", "additionalProperties": _build_object_schema(messageIds=_STRING_ARRAY)},
)
_MESSAGE_ID = ToolArgument("messageId", "The message's id.", required=True)
_CONTENT = ToolArgument("content", "The text, of up to 32,000 characters.", required=True)
_CORRELATION_ID = ToolArgument(
    "correlationId", "Groups related messages; within a run, the run's id."
)
_TTL_MS = ToolArgument("ttlMs", "The request's time to live: 1 second to 7 days.", _INTEGER)
_WORKFLOW_CONTEXT = ToolArgument(
    "workflowContext",
    "Makes the reply count as peer evidence: {runId, stageId, requirementKey, attempt}, where"
    " attempt is the stage's attempts plus one.",
    _build_object_schema(runId=_STRING, stageId=_STRING, requirementKey=_STRING, attempt=_INTEGER),
)


def _send_message(agent: Agent, **arguments: Any) -> Record:
    message = agent.send(**arguments)
    return {"messageId": message["id"], "status": message["status"], "target": message["toName"]}


def _send_reply(agent: Agent, message_id: str, content: str) -> Record:
    message = agent.reply(message_id, content)
    return {"messageId": message_id, "status": message["status"], "recipient": message["fromName"]}


_WORKFLOW_TOOLS = (
    AgentTool(
        "kxm_workflow_list",
        "List the workflow runs that you coordinate.",
        lambda agent: {"runs": agent.runs()},
        read_only=True,
    ),
    AgentTool(
        "kxm_workflow_get",
        "Get a run: its currentStage, each stage's instructions and evidence, and its journal.",
        Agent.run,
        (_RUN_ID,),
        read_only=True,
    ),
    AgentTool(
        "kxm_workflow_checkpoint",
        "Report the result of the active stage. `passed` needs every required evidence key;"
        " `warning` and `failed` consume an attempt. Follow the instruction in the response.",
        Agent.checkpoint,
        (
            _RUN_ID,
            _STAGE_ID,
            ToolArgument(
                "status",
                "The result of the attempt.",
                _build_enum_schema("passed warning failed"),
                True,
            ),
            ToolArgument("summary", "The work done and its findings.", required=True),
            _EVIDENCE,
            _EVIDENCE_REFS,
            ToolArgument("outcome", "A key of the stage's `on` transitions. Default: the status."),
        ),
    ),
    AgentTool(
        "kxm_workflow_wait",
        "Suspend the active stage until an external system sends a signal. Returns immediately:"
        " end your turn, and you will receive a new prompt when the signal arrives.",
        Agent.wait,
        (
            _RUN_ID,
            _STAGE_ID,
            ToolArgument(
                "signalKey", "Identifies the signal, such as github-pr-42-checks.", required=True
            ),
            ToolArgument("summary", "What the run is waiting for.", required=True),
            _EVIDENCE,
            _EVIDENCE_REFS,
            ToolArgument(
                "timeoutMs", "Timeout that fails the run: 1 s to 30 days. Default: 24 h.", _INTEGER
            ),
        ),
    ),
    AgentTool(
        "kxm_workflow_record",
        "Add an entry to a run's journal. Provide stageId or area. A lesson or skill"
        " candidate requires evidence.",
        lambda agent, **arguments: {"entry": agent.record(**arguments)},
        (
            _RUN_ID,
            ToolArgument(
                "category",
                "The entry's category.",
                _build_enum_schema(
                    "plan decision contradiction error lesson observation hypothesis experiment"
                    " state-change skill-candidate"
                ),
                required=True,
            ),
            ToolArgument(
                "area",
                "The entry's subject area. Default: the stage's area.",
                _build_enum_schema(
                    "harness gates implementation workflow documentation security other"
                ),
            ),
            ToolArgument("summary", "The entry, in up to 1,000 characters.", required=True),
            ToolArgument("stageId", "The stage that the entry belongs to."),
            ToolArgument("severity", "Default: info.", _build_enum_schema("info warning error")),
            ToolArgument("details", "Up to 8,000 more characters."),
            ToolArgument("evidence", "Supporting paths, commands or links.", _STRING_ARRAY),
            ToolArgument(
                "relatedEntryIds",
                "Ids of related entries, such as those that it resolves.",
                _STRING_ARRAY,
            ),
        ),
    ),
    AgentTool(
        "kxm_improvement_report",
        "Summarize the errors, contradictions and lessons in the project's journals.",
        Agent.improvements,
        read_only=True,
    ),
)

_PEER_TOOLS = (
    AgentTool(
        "kxm_list",
        "List the project's agents.",
        lambda agent, **arguments: {"agents": agent.peers(**arguments)},
        (ToolArgument("includeOffline", "Include offline agents.", _BOOLEAN),),
        read_only=True,
    ),
    AgentTool(
        "kxm_send",
        "Send a request to a peer. Returns immediately, with the messageId to await.",
        _send_message,
        (
            ToolArgument("target", "The peer's name or id.", required=True),
            _CONTENT,
            ToolArgument(
                "delivery", "Default: followUp.", _build_enum_schema("followUp steer nextTurn")
            ),
            _CORRELATION_ID,
            ToolArgument(
                "idempotencyKey", "A repeated call with the same key sends no new message."
            ),
            _TTL_MS,
            ToolArgument(
                "allowOffline", "Queue the request even if the peer is offline.", _BOOLEAN
            ),
            _WORKFLOW_CONTEXT,
        ),
    ),
    AgentTool(
        "kxm_fanout",
        "Send one request to up to three peers, and wait for their replies. A response that is"
        " still pending at the timeout can be awaited by its messageId.",
        lambda agent, **arguments: {"responses": fan_out_request(agent, **arguments)},
        (
            ToolArgument(
                "targets",
                "The peers' names or ids.",
                _STRING_ARRAY | {"minItems": 1, "maxItems": 3, "uniqueItems": True},
                required=True,
            ),
            _CONTENT,
            _CORRELATION_ID,
            ToolArgument(
                "idempotencyKeyPrefix", "Makes repeated calls with this prefix idempotent."
            ),
            _WORKFLOW_CONTEXT,
            _TTL_MS,
            _build_timeout_argument(MAX_FANOUT_TIMEOUT_MS),
        ),
    ),
    AgentTool(
        "kxm_get",
        "Get a message, with its reply if it has one.",
        Agent.message,
        (_MESSAGE_ID,),
        read_only=True,
    ),
    AgentTool(
        "kxm_await",
        "Wait for the reply to a message. If its status is still queued or delivered, call again.",
        Agent.await_reply,
        (_MESSAGE_ID, _build_timeout_argument(60_000)),
        read_only=True,
    ),
    AgentTool("kxm_cancel", "Cancel a request that you sent.", Agent.cancel, (_MESSAGE_ID,)),
    AgentTool(
        "kxm_inbox",
        "List the requests and workflow prompts that await your reply.",
        lambda agent: {"messages": agent.inbox()},
        read_only=True,
    ),
    AgentTool(
        "kxm_reply",
        "Reply to a request in your inbox. Reply to a workflow prompt only once its run is"
        " waiting or finished: an earlier reply fails the run.",
        _send_reply,
        (_MESSAGE_ID, _CONTENT),
    ),
)

TOOLS = {tool.name: tool for tool in (*_WORKFLOW_TOOLS, *_PEER_TOOLS)}
