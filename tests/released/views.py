"""What a user can read of the stored state, and how it is compared with the release's output."""

import json

from tests.released.sandbox import DATA_DIRECTORY, ORIGINAL_ROOT, read_json


def read_runtime_views(sandbox):
    views = {"list": sandbox.run_json("runs", "list")["runs"]}
    for name, run_id in sandbox.manifest["runs"].items():
        run = sandbox.get_run(run_id)
        del run["detail"]  # Message text.
        if run["status"] == "running":
            del run["runMs"]  # It grows with the clock.
        views[name] = {"run": run, "logs": sandbox.run_json("runs", "logs", run_id)["logs"]}
    return json.loads(json.dumps(views).replace(str(sandbox.root), str(ORIGINAL_ROOT)))


def read_hub_store_views(sandbox):
    """Read the store and the archive with no hub running."""
    runs = sandbox.run_hub_json("workflow", "list")["runs"]
    views = {"list": {run["id"]: run for run in runs}}
    for name, run_id in sandbox.manifest["hubRuns"].items():
        output = sandbox.run_hub_json("workflow", "get", run_id)
        views[name] = {"run": output["run"], "journal": output["journal"]}
    return views


def read_hub_http_views(sandbox):
    def get_resource(path):
        return sandbox.send_request("GET", f"/v1/{path}", agent="coordinator")

    views = {"runs": get_resource("workflows")["runs"]}
    for run in views["runs"]:
        views[run["id"]] = get_resource(f"workflows/{run['id']}")
    for name, message_id in sandbox.manifest["messages"].items():
        views[name] = sandbox.get_message(message_id)
    agent_id = sandbox.manifest["agents"]["coordinator"]["id"]
    views["inbox"] = get_resource(f"agents/{agent_id}/inbox")["messages"]
    for prompt in views["inbox"]:
        del prompt["content"]  # Partly rendered when it is read.
    agents = get_resource("agents?includeOffline=true")["agents"]
    views["agents"] = {agent["name"]: [agent["id"], agent["purpose"]] for agent in agents}
    return views


def find_differences(expected, actual, path=""):
    """Yield each value of `expected` that `actual` lacks or changes. Added keys are allowed."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key, value in expected.items():
            if key in actual:
                yield from find_differences(value, actual[key], f"{path}.{key}")
            else:
                yield f"{path}.{key} is missing"
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        for index, value in enumerate(expected):
            yield from find_differences(value, actual[index], f"{path}[{index}]")
    elif expected != actual:
        yield f"{path} is {actual!r}, expected {expected!r}"


def compare_with_release(file_name, actual):
    return list(find_differences(read_json(DATA_DIRECTORY / file_name), actual))
