schema: kxm.workflow-test.v1
workflow: reviewed

cases:
  - name: one run can use every retry
    trace: review:quorum-not-met*2 verify:implementation-failure*2 ci:failed
  - name: a third split review ends the run
    trace: review:quorum-not-met*3
    reason: budget_edge
  - name: a rejected plan is never implemented
    trace: approve:rejected
    status: cancelled
    path: [plan, review, approve]
  - { name: a planner failure fails the run, trace: "plan:failed", status: failed }
  - { name: a failed review fails the run, trace: "review:failed", status: failed }
  - { name: a writer failure fails the run, trace: "implement:failed", status: failed }

always:
  - review before approve
  - approve before implement
  - verify after implement
  - ci after implement
  - implement at most 4 times
