"""Executes `CallAgent`: one call of a harness."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from kxm_compile.base.errors import KxmError
from kxm_compile.model.project import HARNESSES_FILE
from kxm_exec.harness import (
    HarnessResult,
    ReplyCorrection,
    build_harnesses,
    invoke_harness,
    render_prompt,
)
from kxm_exec.runtime.executors import baselines
from kxm_exec.runtime.executors.child_environment import build_step_environment
from kxm_exec.runtime.executors.context import StepContext
from kxm_exec.runtime.journal.events import AgentCallFinished, CallExitKind
from kxm_exec.runtime.policy.commands import AgentCallResult, CallAgent
from kxm_exec.runtime.workspace import secrets
from kxm_exec.runtime.workspace.logs import ProcessLog, read_log, write_log
from kxm_exec.runtime.workspace.process_registry import ProcessRegistry


def call_agent(
    command: CallAgent, context: StepContext, log_directory: Path, processes: ProcessRegistry
) -> AgentCallResult:
    """Run the harness to its end, log to `log_directory`, and return its result."""
    agent_id = command.prompt_context.agent
    with ProcessLog(log_directory, secrets.get_secret_values(context.graph)) as log:
        result = _invoke_harness(command, context, log, processes)
    notes = [f"`{agent_id}` was denied {denial}" for denial in result.denials] + log.notes
    changed_paths = None
    try:
        write_log(log_directory, {"reply": result.text})
        changed_paths = baselines.detect_changes(context, agent_id, log_directory)
    except (KxmError, OSError) as error:
        notes.append(str(error))  # The reply is billed, so it is recorded whatever else fails.
    call = AgentCallFinished(
        command.slot_index,
        agent_id,
        command.model_id,
        result.process_result.duration_ms,
        _get_exit_kind(result),
        summary=result.failure or "",
        cost=result.cost if command.is_priced else None,
        is_reminder=command.invalid_call is not None,
        log_name=log_directory.name,
        changed_paths=changed_paths,
        input_tokens=result.input_tokens,
        output_tokens=result.output_tokens,
        error_class=result.failure_class,
    )
    if reply := result.reply:
        restore_name = secrets.build_name_restorer(context.node, context.graph)
        call = call._replace(
            outcome=reply.outcome and restore_name(reply.outcome),
            summary=result.failure or reply.summary,
            evidence={restore_name(key): values for key, values in reply.evidence.items()},
        )
    return AgentCallResult(call, has_reply_object=bool(result.reply), notes=notes)


def _invoke_harness(
    command: CallAgent, context: StepContext, log: ProcessLog, processes: ProcessRegistry
) -> HarnessResult:
    project, agent_id = context.project, command.prompt_context.agent
    harness = build_harnesses(project.get_file_data(HARNESSES_FILE))[command.harness_name]
    prompt = _render_call_prompt(command, context)
    write_log(log.directory, {"prompt": prompt})
    if harness.find_prompt_error(command.call, prompt):
        # The prompt fitted in an argument when the run was created, but has grown since.
        prompt_path = log.directory / "prompt.txt"
        prompt = f"Read the file {prompt_path} and follow it: it contains your whole prompt."
    variables = {
        **context.build_step_variables(),
        "KXM_AGENT": agent_id,
        "KXM_MODEL": command.call.model or "",
        "KXM_OUTCOMES": ",".join(command.declared_outcomes),
        **secrets.get_granted_variables(context.node, project.agents[agent_id]),
    }
    # Opened first, so that a reader knows that `output` is an event stream before it has any.
    on_action = None if harness.output_format == "text" else log.open_line_part("actions")
    return invoke_harness(
        harness,
        command.call,
        prompt,
        cwd=context.working_directory,
        environment=build_step_environment(project, variables),
        stop_event=processes.stop_event,
        on_start=processes.register_process,
        on_stdout=log.open_part("output"),
        on_stderr=log.open_part("errors"),
        on_action=on_action,
        secrets=secrets.get_secret_values(context.graph),
    )


def _render_call_prompt(command: CallAgent, context: StepContext) -> str:
    invalid_call = command.invalid_call
    if invalid_call is None:
        return render_prompt(command.prompt_context)
    previous_reply = read_log(context.log_directory / invalid_call.log_name, "reply")
    correction = ReplyCorrection(invalid_call.validation_error, previous_reply)
    return render_prompt(replace(command.prompt_context, correction=correction))


def _get_exit_kind(result: HarnessResult) -> CallExitKind:
    if result.process_result.status == "stopped":
        return "stopped"
    return "failed" if result.failure else "replied"
