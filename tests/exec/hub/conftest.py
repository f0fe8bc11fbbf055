from contextlib import ExitStack

import pytest

from tests.support import build_hub_definition, build_stage
from tests.support.hubs import start_hub_thread


@pytest.fixture
def start_hub(tmp_path):
    """A function that stops the previous hub, and starts one for `stages` on the same store."""
    with ExitStack() as stack:

        def restart_hub(*stages, settings=None, **fields):
            stack.close()
            fields = {"signalSecretEnv": "SIGNAL_SECRET"} | fields
            definition = build_hub_definition(*stages or [build_stage("work")], **fields)
            return stack.enter_context(start_hub_thread(tmp_path, [definition], **settings or {}))

        yield restart_hub


@pytest.fixture
def start_hub_with_run(start_hub):
    """Like `start_hub`, but the function returns the hub, its coordinator and a new run's id."""

    def create_run(*stages, **options):
        hub = start_hub(*stages, **options)
        return hub, hub.register_agent(), hub.start_run()

    return create_run
