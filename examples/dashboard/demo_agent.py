"""Wraps the repair example's scripted agent with a log, a delay and an invented cost.

The run parameter `delay` sets the seconds between log lines, and `fail` names a step that fails.
"""

import json
import os
import random
import subprocess
import sys
import time

LOG_LINES = (
    "Reading durations.py",
    "Reading check_durations.py",
    "Searching for the callers of parse_duration",
    "Comparing the expected and the actual values",
    "Writing the reply",
)

prompt = sys.stdin.read()
for line in LOG_LINES:
    print(line, flush=True)
    time.sleep(float(os.environ.get("KXM_PARAM_DELAY", "1")))
if os.environ.get("KXM_PARAM_FAIL") == os.environ["KXM_STEP"]:
    reply = {"outcome": "failed", "summary": "The change would break the public interface."}
else:
    command = [sys.executable, "-B", "script_agent.py"]
    reply = json.loads(subprocess.check_output(command, input=prompt, text=True))
print(json.dumps(reply | {"cost": round(random.uniform(0.2, 1.4), 2)}))
