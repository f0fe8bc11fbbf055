schema: kxm.workflow.v1
description: The same repair with every kind of step. It stops for an approval and for CI.
coordinator: planner
limits:
  maxTransitions: 20
planHash: {stageId: plan, evidenceKey: plan}
requirePlanHash: [implement]
steps:
  - id: plan
    kind: agent
    agent: planner
    maxAttempts: 3
    repositories: {control: read}
    requiredEvidence:
      - {key: plan, kind: artifact}
    on:
      passed: review
      failed: {target: $terminal, terminalStatus: failed}

  - id: review
    kind: moa
    agent: code-critic
    maxAttempts: 3
    repositories: {control: read}
    assignments:
      allowedAgents: [code-critic, test-critic]
      minimum: 2
    join: {strategy: all-settled, minimumPassed: 2}
    on:
      passed: approve
      quorum-not-met: {target: plan, maxTransitions: 2}
      failed: {target: $terminal, terminalStatus: failed}

  - id: approve
    kind: approval
    on:
      passed: implement
      rejected: {target: $terminal, terminalStatus: cancelled}

  - id: implement
    kind: agent
    agent: writer
    instructions: Carry out the plan. Do not change the tests.
    maxAttempts: 4
    repositories: {control: write}
    on:
      passed: verify
      failed: {target: $terminal, terminalStatus: failed}

  - id: verify
    kind: gate
    gate: test
    maxAttempts: 4
    repositories: {control: read}
    on:
      passed: ci
      implementation-failure: {target: implement, maxTransitions: 2}

  - id: ci
    kind: wait
    signal: ci
    maxAttempts: 2
    on:
      passed: {target: $terminal, terminalStatus: completed}
      failed: {target: implement, maxTransitions: 1}
