"""Peer evidence: request authorization, reply verification and degradation."""

import hashlib
import json

import pytest

from tests.support import build_stage, run_kxm
from tests.support.hubs import ADMIN_TOKEN

DAY_MS = 86_400_000
POLICY = {"kind": "peer-reply", "minProducers": 2, "eligibleAgents": ["alpha", "Beta"]}


def build_review_stage(policy=POLICY, **fields):
    return build_stage(
        "a", requiredEvidence=["review"], evidencePolicies={"review": policy}, **fields
    )


class ReviewScenario:
    def __init__(self, hub):
        self.hub, self.agent = hub, hub.register_agent()
        self.peers = {name: hub.register_agent(name) for name in ("alpha", "beta", "omega")}
        self.run_id = hub.start_run()

    def request_review(self, name, context=None, **fields):
        default_context = {
            "runId": self.run_id,
            "stageId": "a",
            "requirementKey": "Review",
            "attempt": 1,
        }
        body = {"workflowContext": default_context | (context or {}), "allowOffline": True} | fields
        return self.agent.send_message(name, **body)

    def collect_replies(self, *names, **options):
        message_ids = [self.request_review(name, **options).body["message"]["id"] for name in names]
        for name, message_id in zip(names, message_ids, strict=True):
            assert self.peers[name].send_reply(message_id, "Approved.").status == 200
        return message_ids

    def cite_replies(self, message_ids):
        return self.agent.post_checkpoint(
            self.run_id, "a", evidenceRefs={"review": {"messageIds": message_ids}}
        )

    def approve_degradation(self, reason="Beta is offline."):
        path = f"/v1/workflows/{self.run_id}/degradations"
        return self.hub.request_as_admin(
            "POST", path, stageId="a", requirementKey="review", reason=reason
        )


@pytest.fixture
def review(start_hub):
    policy = POLICY | {"degradation": {"minProducers": 1}}
    looping_stage = build_review_stage(policy, on={"again": "a", "passed": "$terminal"})
    return ReviewScenario(start_hub(looping_stage, maxTransitions=5, ttlMs=7 * DAY_MS))


def test_only_distinct_verified_replies_satisfy_a_quorum(review):
    unverified_reply = review.agent.post_checkpoint(
        review.run_id, "a", evidence={"review": "They agreed."}
    )
    assert unverified_reply.error == (400, "workflow_evidence_incomplete")
    same_peer_ids = review.collect_replies("alpha", "alpha")
    [peer_requirement] = review.cite_replies(same_peer_ids).body["peerRequirements"]
    assert (peer_requirement["producers"], peer_requirement["met"]) == (
        [review.peers["alpha"].id],
        False,
    )
    unanswered_id = review.request_review("beta").body["message"]["id"]
    contextless_id = review.agent.send_message("beta").body["message"]["id"]
    review.peers["beta"].send_reply(contextless_id)
    for invalid_id in (unanswered_id, contextless_id, "msg_none"):
        assert review.cite_replies([*same_peer_ids, invalid_id]).error == (
            400,
            "workflow_provenance_invalid",
        )
    [passed_stage] = review.cite_replies([*same_peer_ids, *review.collect_replies("beta")]).body[
        "run"
    ]["stages"]
    hashes = {snapshot["replySha256"] for snapshot in passed_stage["verifiedEvidence"]["review"]}
    assert hashes == {hashlib.sha256(b"Approved.").hexdigest()} and "degraded" not in passed_stage


def test_workflow_context_is_validated_on_send(review):
    for reply, expected_error in [
        (review.request_review("alpha", {"extra": 1}), (400, "invalid_workflow_context")),
        (review.request_review("alpha", {"attempt": True}), (400, "invalid_workflow_context")),
        (review.request_review("alpha", {"stageId": "b"}), (409, "workflow_context_inactive")),
        (
            review.request_review("alpha", {"requirementKey": "x"}),
            (400, "workflow_evidence_policy_missing"),
        ),
        (
            review.request_review("alpha", {"attempt": 2}),
            (409, "workflow_context_attempt_mismatch"),
        ),
        (review.request_review("omega"), (403, "workflow_evidence_producer_forbidden")),
        (
            review.request_review("alpha", correlationId="x"),
            (409, "workflow_context_correlation_mismatch"),
        ),
    ]:
        assert reply.error == expected_error
    review.agent = review.peers["omega"]
    assert review.request_review("alpha").error == (403, "workflow_context_forbidden")


def test_replies_for_another_run_do_not_count(review):
    other_run_reply_ids = review.collect_replies("alpha", "beta")
    review.run_id = review.hub.start_run()
    assert review.cite_replies(other_run_reply_ids).error == (400, "workflow_provenance_invalid")


@pytest.mark.parametrize(("outcome", "attempt"), [("failed", 2), ("again", 1)])
def test_replies_and_approvals_of_an_earlier_attempt_or_entry_do_not_count(
    review, outcome, attempt
):
    old_reply_ids = review.collect_replies("alpha", idempotencyKey="review:1")
    review.approve_degradation()
    review.agent.post_checkpoint(review.run_id, "a", "failed", outcome=outcome)
    assert review.cite_replies(old_reply_ids).error == (400, "workflow_provenance_invalid")
    new_reply_ids = review.collect_replies(
        "alpha", context={"attempt": attempt}, idempotencyKey=f"review:{attempt}"
    )
    assert review.cite_replies(new_reply_ids).error == (400, "workflow_evidence_incomplete")


def test_degraded_pass_is_marked_journaled_and_audited(review):
    assert [review.approve_degradation().status for _ in range(2)] == [201, 200]
    assert review.approve_degradation("Another.").error == (409, "workflow_degradation_conflict")
    evidence_refs = {"review": {"messageIds": review.collect_replies("alpha")}}
    review.agent.post_wait(review.run_id, "a", evidenceRefs=evidence_refs)
    assert review.hub.send_signal(review.run_id).body["degradedRequirements"] == ["review"]
    classes = [entry["evidence"][0] for entry in review.agent.get_journal(review.run_id)][:2]
    assert classes == [
        f"class:workflow_quorum_degradation_{action}" for action in ("approved", "used")
    ]
    retrospective_path = review.hub.directory / f".kxm/assets/retrospectives/{review.run_id}.json"
    [audit] = json.loads(retrospective_path.read_bytes())["evidenceAudit"]
    assert (audit["effectiveMinProducers"], audit["producers"]) == (1, ["alpha"])
    assert len(audit["verifiedEvidence"][0]["replySha256"]) == 64
    assert "1 of 1 producers, degraded from 2" in retrospective_path.with_suffix(".md").read_text(
        "utf-8"
    )
    assert review.approve_degradation().error == (409, "workflow_terminal")


def test_degradation_reason_is_masked(review):
    first, duplicate = (review.approve_degradation(f"Sent with {ADMIN_TOKEN}") for _ in range(2))
    assert (first.body["approval"]["reason"], duplicate.status) == ("Sent with [redacted]", 200)


def test_degradation_must_be_declared(start_hub):
    assert ReviewScenario(start_hub(build_review_stage())).approve_degradation().error == (
        400,
        "workflow_degradation_forbidden",
    )


def test_citable_reply_is_kept_beyond_message_retention(start_hub):
    review = ReviewScenario(
        start_hub(build_review_stage(), settings={"KXM_MESSAGE_RETENTION_MS": "1000"})
    )
    message_ids = review.collect_replies("alpha", "beta")
    review.hub.advance_clock(2000)
    assert review.cite_replies(message_ids).body["completed"]
    review.hub.advance_clock(DAY_MS + 1000)
    assert review.agent.get(f"/messages/{message_ids[0]}").error == (404, "message_not_found")


def test_start_resolves_every_policy(start_hub):
    hub = start_hub(build_review_stage())
    coordinator, alpha = hub.register_agent(), hub.register_agent("alpha")
    assert hub.deliver_webhook().error == (409, "workflow_target_unavailable")
    for second_agent_id, code in [(coordinator.id, "invalid"), (alpha.id, "unresolvable")]:
        hub = start_hub(build_review_stage(POLICY | {"eligibleAgents": ["alpha", second_agent_id]}))
        assert hub.deliver_webhook().error == (409, f"workflow_evidence_policy_{code}")


def test_retried_degradation_does_not_apply_to_the_next_attempt(start_hub):
    policy = POLICY | {"degradation": {"minProducers": 1}}
    review = ReviewScenario(start_hub(build_review_stage(policy, maxAttempts=3)))
    assert review.approve_degradation().status == 201
    assert review.agent.post_checkpoint(review.run_id, "a", "failed").status == 200
    assert review.approve_degradation().error == (409, "workflow_attempt_mismatch")

    command = "gate", "degrade", review.run_id, "a", "--requirement", "review", "--reason", "Again."
    environment = {"KXM_SERVER_URL": review.hub.url, "KXM_AUTH_TOKEN": ADMIN_TOKEN}
    results = [
        run_kxm(*command, "--attempt", attempt, cwd=review.hub.directory, env=environment)
        for attempt in (1, 2)
    ]
    assert [result.returncode for result in results] == [1, 0], results[1].stderr
