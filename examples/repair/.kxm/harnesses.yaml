schema: kxm.harnesses.v1
harnesses:
  script:
    argv: [python3, -B, script_agent.py]
