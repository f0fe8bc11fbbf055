schema: kxm.workflow-test.v1
workflow: jira-development.json

cases:
  - name: every stage passes on the first attempt
    path: [reproduce, plan, implement, checks, report]
  - name: CI may fail twice
    trace: checks:failed*2
    path: [reproduce, plan, implement, checks, checks, checks, report]
  - name: a third CI failure ends the run before anything is reported
    trace: checks:failed*3
    reason: budget_step_attempts
    path: [reproduce, plan, implement, checks, checks, checks]

always:
  - reproduce before implement
  - plan before implement
  - checks after implement
  - implement at most 3 times
