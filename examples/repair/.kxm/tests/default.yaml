schema: kxm.workflow-test.v1
workflow: default

cases:
  - name: a test failure is repaired on the second attempt
    trace: verify:implementation-failure
    path: [reproduce, implement, verify, implement, verify]
  - name: nothing is changed if the tests already pass
    trace: reproduce:repro-missing
    status: cancelled
    path: [reproduce]
  - name: a writer failure fails the run
    trace: implement:failed
    status: failed

always:
  - reproduce before implement
  - verify after implement
  # Bounds the cost, even if the workflow's limits are raised.
  - implement at most 4 times
