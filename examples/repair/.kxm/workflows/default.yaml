schema: kxm.workflow.v1
description: Show that the tests fail, repair the code, and loop until they pass.
coordinator: planner
limits:
  maxTransitions: 7
steps:
  - id: reproduce
    kind: gate
    gate: test
    expect: fail
    repositories: {control: read}
    on:
      passed: implement
      repro-missing: {target: $terminal, terminalStatus: cancelled}

  - id: implement
    kind: agent
    agent: writer
    instructions: Repair durations.py. Do not change the tests.
    maxAttempts: 3
    repositories: {control: write}
    on:
      passed: verify
      failed: {target: $terminal, terminalStatus: failed}

  - id: verify
    kind: gate
    gate: test
    maxAttempts: 3
    repositories: {control: read}
    on:
      passed: {target: $terminal, terminalStatus: completed}
      implementation-failure: {target: implement, maxTransitions: 2}
