schema: kxm.role.v2
purpose: planner
permission: read-only
description: Plans and reviews, and changes nothing.
roster:
  - route: script
