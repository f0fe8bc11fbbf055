"""Checks a stage's evidence against its requirements and the run's evidence locks."""

from __future__ import annotations

from kxm_compile.machine.evidence import (
    compute_digest,
    find_missing_requirements,
    get_required_producer_count,
)
from kxm_compile.machine.locks import get_locks, select_lock_values
from kxm_exec.hub.model.errors import HttpError
from kxm_exec.hub.model.records import Evidence, Json, omit_none
from kxm_exec.hub.model.run import HubRun
from kxm_exec.hub.services import quorums
from kxm_exec.hub.services.context import HubContext


def require_same_reproduction(run: HubRun, evidence: Evidence) -> None:
    """Raise a 400 `HttpError` if `evidence` differs from the locked reproduction."""
    oracle = run.record.get("oracle")
    values = evidence.get(oracle["evidenceKey"]) if oracle else None
    if oracle and values and compute_digest(values) != oracle["sha256"]:
        message = (
            f"the evidence for {oracle['evidenceKey']} differs from the confirmed reproduction"
        )
        raise HttpError(400, "weakened_reproduction", message)


def reject_signal_only_keys(run: HubRun, evidence: Evidence) -> None:
    """Raise a 400 `HttpError` if a coordinator's `evidence` has a key with a `signal` policy."""
    for requirement in run.node.evidence:
        if requirement.is_signal_only and requirement.key in evidence:
            message = (
                f"only a signed signal can supply {requirement.key};"
                " call kxm_workflow_wait without that key"
            )
            raise HttpError(
                400, "workflow_evidence_signal_only", message, requirementKey=requirement.key
            )


def require_plan(run: HubRun) -> None:
    """Raise a 400 `HttpError` if the active stage requires a plan and none is locked."""
    if run.node.requires_plan and "planHash" not in run.record:
        message = f"stage {run.node.id} requires an approved plan, but none has been captured"
        raise HttpError(400, "plan_hash_required", message)


def require_complete_evidence(
    run: HubRun, evidence: Evidence, replies: quorums.VerifiedReplies
) -> list[Json]:
    """Return the approvals that the pass depends on. Raises `HttpError` if evidence is missing."""
    node, approvals = run.node, quorums.get_current_approvals(run)
    producers = {
        key: {reply["producerId"] for reply in key_replies} for key, key_replies in replies.items()
    }
    missing_keys = [
        requirement.key
        for requirement in find_missing_requirements(node, evidence, producers, approvals)
    ]
    if not missing_keys:
        return [
            approvals[requirement.key]
            for requirement in find_missing_requirements(node, evidence, producers)
        ]
    peer_requirements = [
        omit_none(
            requirementKey=requirement.key,
            policyMinProducers=requirement.quorum.minimum,
            effectiveMinProducers=get_required_producer_count(requirement, approvals),
            producers=sorted(producers.get(requirement.key, ())),
            met=requirement.key not in missing_keys,
            degraded=requirement.key in approvals,
            approval=approvals.get(requirement.key),
        )
        for requirement in node.evidence
        if requirement.quorum
    ]
    raise HttpError(
        400,
        "workflow_evidence_incomplete",
        f"stage {node.id} is missing required evidence: {', '.join(missing_keys)}",
        missingRequirements=missing_keys,
        providedRequirements=sorted(evidence.keys() | replies.keys()),
        peerRequirements=peer_requirements,
    )


def capture_locks(hub: HubContext, run: HubRun, evidence: Evidence) -> None:
    """Store the digest of each lock that the active stage captures from `evidence`."""
    locks = get_locks(run.graph)
    for name, values in select_lock_values(run.graph, run.node.id, evidence).items():
        captured_lock = {
            "evidenceKey": locks[name].key,
            "sha256": compute_digest(values),
            "capturedAt": hub.now_iso,
        }
        if name == "reproduction":
            run.record["oracle"] = captured_lock
        else:
            run.record["planHash"] = captured_lock
