"""A corrupt record in the hub's database is reported as `store_damaged`."""

import json

import pytest

from kxm_exec.base.hub_workspace import HubWorkspace
from tests.support import build_hub_definition, build_stage, run_kxm
from tests.support.hubs import start_hub_thread


@pytest.mark.parametrize(
    ("original", "replacement"),
    [(b"ticket-1", b"tixket-1"), (b"ticket-1", b"ti\xffket-1"), (b'"ticket-1', b"xticket-1")],
)
def test_corrupt_run_is_reported_and_other_runs_stay_readable(tmp_path, original, replacement):
    definitions = [build_hub_definition(build_stage("work"))]
    with start_hub_thread(tmp_path, definitions) as hub:
        hub.register_agent()
        damaged_id, intact_id = (
            hub.start_run(delivery="ticket-1"),
            hub.start_run(delivery="ticket-2"),
        )
    database = HubWorkspace(tmp_path / ".kxm").database_path
    database.write_bytes(database.read_bytes().replace(original, replacement))

    result = run_kxm("workflow", "get", damaged_id, "--json", cwd=tmp_path)
    assert (result.returncode, json.loads(result.stdout).get("error")) == (1, "store_damaged")
    assert intact_id in run_kxm("workflow", "list", "--json", cwd=tmp_path).stdout
    with start_hub_thread(tmp_path, definitions) as hub:
        coordinator = hub.register_agent()
        assert coordinator.get(f"/workflows/{damaged_id}").error == (500, "store_damaged")
        assert coordinator.get_run(intact_id)["status"] == "running"
