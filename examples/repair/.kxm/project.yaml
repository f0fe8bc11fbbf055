schema: kxm.project.v1
id: prj_repair_example
name: Repair example
description: A scripted agent repairs a real bug, checked by a real test gate.
repositories:
  - id: control
    role: control
    pathHint: .
