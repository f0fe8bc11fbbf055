schema: kxm.role.v2
purpose: writer
permission: edit
description: Changes the code.
roster:
  - route: script
