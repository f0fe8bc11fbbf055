"""A scripted agent that calls no model.

Like a real agent, it reads its prompt from standard input and ends its reply with a JSON object.
It has two hard-coded fixes, and applies one per call.
"""

import json
import os
import sys
from pathlib import Path

SOURCE_PATH = Path("durations.py")
FIXES = [
    ('"h": 360}', '"h": 3600}', "An hour has 3600 seconds."),
    ("return max(", "return sum(", "A duration is the sum of its parts."),
]


def write_plan():
    text = "Correct the length of an hour in durations.py, then fix any other failure."
    return {"outcome": "passed", "summary": "Planned the repair.", "evidence": {"plan": text}}


def review_plan():
    if SOURCE_PATH.name in sys.stdin.read():
        return {"outcome": "passed", "summary": "The plan names the file with the bug."}
    return {"outcome": "failed", "summary": "The plan does not say what it changes."}


def apply_fix():
    source = SOURCE_PATH.read_text(encoding="utf-8")
    for old_text, new_text, summary in FIXES:
        if old_text in source:
            SOURCE_PATH.write_text(source.replace(old_text, new_text), encoding="utf-8")
            return {"outcome": "passed", "summary": summary}
    return {"outcome": "failed", "summary": "No fix is left to apply."}


STEP_HANDLERS = {"plan": write_plan, "review": review_plan, "implement": apply_fix}
handle_step = STEP_HANDLERS[os.environ["KXM_STEP"]]
print(json.dumps(handle_step()))
