"""Start a run from your own program: `python send.py DEFINITION PAYLOAD_FILE DELIVERY_ID`.

It reads the hub's address from KXM_SERVER_URL, and the start secret from KXM_WORKFLOW_SECRET.
"""

import os
import sys
from pathlib import Path

from kxm_exec.client import Hub, HubError, Unreachable

definition_id, payload_file, delivery_id = sys.argv[1:]
try:
    response = Hub.from_environment().start(
        definition_id,
        Path(payload_file).read_bytes(),
        secret=os.environ["KXM_WORKFLOW_SECRET"],
        # Derive it from the event, so that a retry cannot start a second run.
        delivery_id=delivery_id,
    )
except Unreachable as error:
    sys.exit(f"{error}; it is safe to retry")
except HubError as error:
    sys.exit(f"rejected with {error.status} {error.code}: {error}")
print(response.get("runId", "no run: the event or the filter did not match"))
