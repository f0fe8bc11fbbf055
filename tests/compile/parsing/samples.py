"""Valid sample files that cover most of each format, and parsing helpers."""

from kxm_compile.parsing.positions import resolve_span
from kxm_compile.parsing.reader import parse_document

WORKFLOW = """\
# Réviser 😀, then ship.
schema: kxm.workflow.v1
description: "Café 😀 menu"
aliases: [old-flow]
coordinator: lead
limits: {maxTransitions: 9, maxRunDurationMs: 1000, maxModelCost: 2.5, currency: EUR}
planHash: {stageId: plan, evidenceKey: plan}
requirePlanHash: [review]
steps:
  - id: plan
    kind: agent
    agent: planner
    model: {profile: primary}
    maxAttempts: 3
    instructions: |
      Écris le plan.

      Keep it short.

    repositories:
      control: read
    tools: {preset: read-only, allow: [grep], deny: [curl]}
    secrets:
      - {ref: api, as: API_KEY, required: false}
    requiredEvidence:
      - {key: plan, kind: artifact, minimum: 1, reusableAcrossAttempts: true}
    on:
      passed: review
  - id: review
    kind: moa
    agent: critic
    model: {tag: critic, capabilities: [tools]}
    maxAttempts: 3
    safeSpeculation: true
    assignments: {allowedAgents: [critic, planner], target: 2, distinctBy: [provider]}
    join: {strategy: quorum, minimumPassed: 2, cancelRemaining: true}
    requiredEvidence:
      - key: reviews
        kind: assignment-result
        producerPolicy:
          minimumProducers: 2
          eligibleAgents: [critic, planner]
          acceptedStatuses: [passed]
          degradation: {minimumProducers: 1}
    on:
      passed: verify
      failed: {target: plan, maxTransitions: 2}
  - id: verify
    kind: gate
    gate: test
    expect: pass
    timeoutMs: 1000
    on: {passed: ci, implementation-failure: {target: $terminal, terminalStatus: failed}}
  - id: ci
    kind: wait
    signal: checks
    on:
      passed:
        target: $terminal
        terminalStatus: completed
"""

HUB = """\
[
  {
    "id": "triage",
    "source": "jira",
    "project": "café 😀",
    "target": "coordinator",
    "secretEnv": "START_SECRET",
    "signalSecretEnv": "SIGNAL_SECRET",
    "event": "updated",
    "filter": {"path": "issue.status", "equals": "In [\\"Progress\\"] \\\\"},
    "delivery": "steer",
    "ttlMs": 60000,
    "maxTransitions": 6,
    "planHash": {"stageId": "plan", "evidenceKey": "plan"},
    "requirePlanHash": ["build"],
    "promptTemplate": "Résous {{issue.key}} \\ud83d\\ude00",
    "stages": [
      {
        "id": "plan",
        "label": "Plan",
        "area": "workflow",
        "instructions": "Write a plan.",
        "requiredEvidence": ["plan", "reviews"],
        "evidencePolicies": {
          "reviews": {
            "kind": "peer-reply",
            "minProducers": 3,
            "eligibleAgents": ["a", "b", "c"],
            "acceptedStatuses": ["replied"],
            "degradation": {"minProducers": 2}
          }
        }
      },
      {
        "id": "build",
        "instructions": "Carry it out.",
        "maxAttempts": 3,
        "autoResumeLimit": 2,
        "maxTransitions": 4,
        "on": {"passed": "$terminal", "failed": {"target": "plan", "maxTransitions": 2}}
      }
    ]
  }
]
"""

SAMPLES = {"yaml": WORKFLOW, "json": HUB}


def parse_valid(text, syntax="yaml"):
    document, findings = parse_document(text.encode(), f"file.{syntax}", syntax)
    assert findings == []
    return document


def get_parse_error(text, syntax="yaml"):
    """Return the single error from parsing `text`."""
    document, [finding] = parse_document(
        text if isinstance(text, bytes) else text.encode(), "f", syntax
    )
    assert document.data is None
    return finding


def get_highlighted_text(location):
    span = resolve_span(location)
    return location.document.text[span.start : span.end]


def iter_key_paths(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from iter_key_paths(child, (*path, key))
