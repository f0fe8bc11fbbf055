"""A retry from a later stage needs the files of the stages whose results it reuses."""

import pytest

from kxm_exec.client import Hub
from tests.support import wait_until
from tests.support.hubs import ADMIN_TOKEN
from tests.support.workers import SCRIPT_PRELUDE, create_repository, start_worker_thread

SCRIPT = f"""{SCRIPT_PRELUDE}
if turn == 1:
    open("built", "w").close()
    post_checkpoint("build")
elif os.path.exists("built"):
    open(f"{{directory}}/inherited", "w").close()
post_wait("ship" if turn == 1 else os.environ["KXM_STEP"])
"""


@pytest.mark.parametrize("stage_id", ["ship", None])
def test_a_retry_from_a_later_stage_has_the_original_files(
    hub, fake_agents, working_directory, stage_id
):
    fake_agents.set_script(SCRIPT)
    admin = Hub(hub.url, ADMIN_TOKEN)
    with start_worker_thread(hub.url, create_repository(working_directory)):
        run_id = hub.start_run()
        wait_until(lambda: len(hub.find_log_lines("message_replied")) == 1)
        admin.cancel(run_id)
        admin.retry_run(run_id, stage_id)
        wait_until(lambda: len(hub.find_log_lines("message_replied")) == 2)
    assert (fake_agents.directory / "inherited").exists() == bool(stage_id)
