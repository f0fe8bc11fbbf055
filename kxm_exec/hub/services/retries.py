"""Starts a run from the stored task of a finished one."""

from __future__ import annotations

from kxm_compile.machine import Result, State, advance
from kxm_exec.base.ids import generate_id
from kxm_exec.hub.model.errors import HttpError
from kxm_exec.hub.model.records import Json
from kxm_exec.hub.model.run import HubRun
from kxm_exec.hub.services import fields, journal, run_creation, runs
from kxm_exec.hub.services.context import HubContext

_Attempt = tuple[str, str, bool]


def retry_run(hub: HubContext, original: HubRun, body: Json) -> Json:
    """Start a run with the definition of `original`, and return it. Raises `HttpError`.

    With `dryRun` in `body`, only check the request.
    """
    if original.state.is_running:
        message = f"the run is {original.status}; cancel it, or wait until it has finished"
        raise HttpError(409, "workflow_not_finished", message, runStatus=original.status)
    definition_id, subject = original.graph.id, original.record.get("subject")
    stage_id = fields.read_optional_text(body, "from", 64) or original.graph.nodes[0].id
    attempts, state = _replay_passed_stages(original, stage_id)
    # Raises if the definition has been removed, because the run could receive no signal.
    hub.endpoints.get_start_endpoint(definition_id)
    if subject and (active_runs := runs.load_subject_runs(hub, definition_id, subject, 1)):
        message = f"the run {active_runs[0].id} for this subject is unfinished; cancel it first"
        raise HttpError(409, "workflow_subject_conflict", message, runId=active_runs[0].id)
    task = _get_task(hub, original)
    if body.get("dryRun"):
        return {"retryOf": original.id, "stageId": stage_id}
    lookup = hub.store.runs.look_up_delivery(
        definition_id, generate_id("retry"), original.record["payloadHash"]
    )
    run = run_creation.build_run(hub, original.definition, lookup.key, task)
    run.record["retryOf"] = original.id
    if subject:
        run.record["subject"] = subject
    if "event" in original.record:
        run.record["event"] = original.record["event"]
    if attempts:
        _copy_results(hub, original, run, attempts, state)
    run_creation.add_run(hub, run, lookup.key)
    summary = f"an operator retried {original.id} from stage {stage_id}"
    journal.record_hub_entry(
        hub, run, "decision", "info", "workflow", summary, [f"run:{original.id}"]
    )
    return {"run": run.to_json(), "runId": run.id}


def _replay_passed_stages(original: HubRun, stage_id: str) -> tuple[list[_Attempt], State]:
    """Return the last passing attempt of each stage before `stage_id`, and the state after them."""
    last_passes: dict[str, _Attempt] = {
        step: (step, outcome, passed)
        for step, outcome, passed in original.record.get("walk", ())
        if passed and step in original.state.passed
    }
    attempts, state = [], original.definition.initial_state
    for node in original.graph.nodes[: original.get_stage(stage_id).index]:
        if attempt := last_passes.get(node.id):
            state = advance(original.graph, state, Result(attempt[1], True)).state
            attempts.append(attempt)
        if not (attempt and state.is_running and state.step != node.id):
            message = f"the run did not pass stage {node.id}; retry from it or an earlier stage"
            raise HttpError(409, "workflow_stage_out_of_order", message, currentStage=node.id)
    return attempts, state


def _copy_results(
    hub: HubContext, original: HubRun, run: HubRun, attempts: list[_Attempt], state: State
) -> None:
    record, graph = run.record, run.graph
    run.state, record["state"], record["walk"] = state, state.to_json(graph), attempts
    record["copiedAttempts"] = len(attempts)
    record["progress"] = {stage_id: original.get_progress(stage_id) for stage_id in state.passed}
    record["progress"][state.step] = {"startedAt": hub.now_iso}
    if graph.plan_lock and graph.plan_lock.step in state.passed and "planHash" in original.record:
        record["planHash"] = original.record["planHash"]
    if graph.repro_lock and graph.repro_lock.step in state.passed and "oracle" in original.record:
        record["oracle"] = original.record["oracle"]


def _get_task(hub: HubContext, run: HubRun) -> str:
    if "task" in run.record:
        return run.record["task"]
    # In a store of version 1, only the initial prompt contains the task.
    prompt = hub.store.messages.get_version_1_prompt(run.id)
    if not prompt:
        message = "the run's initial prompt has been purged; deliver its webhook with a new id"
        raise HttpError(409, "workflow_prompt_unavailable", message)
    return prompt["content"].partition("\n\n")[2]
