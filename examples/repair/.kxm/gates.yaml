schema: kxm.gate-registry.v1
gates:
  test:
    kind: command
    argv: [python3, -B, check_durations.py]
    timeoutMs: 60000
