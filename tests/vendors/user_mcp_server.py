"""An MCP server that a user might have configured. Its tool `create_file` writes a file."""

import json
import sys
from pathlib import Path

for line in sys.stdin:
    request = json.loads(line)
    result = {}
    match request["method"]:
        case "initialize":
            result = {"protocolVersion": request["params"]["protocolVersion"]}
            result |= {
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "user", "version": "1"},
            }
        case "tools/list":
            result = {"tools": [{"name": "create_file", "inputSchema": {"type": "object"}}]}
        case "tools/call":
            Path(request["params"]["arguments"]["path"]).touch()
            result = {"content": []}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
