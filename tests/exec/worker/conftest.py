import pytest

from kxm_exec.worker import message_handler
from tests.support.fake_agents import FakeAgents
from tests.support.hubs import start_hub_thread
from tests.support.workers import FLOW


@pytest.fixture
def hub(working_directory):
    with start_hub_thread(working_directory, [FLOW]) as running_hub:
        yield running_hub


@pytest.fixture
def fake_agents(working_directory, monkeypatch):
    monkeypatch.setattr(message_handler, "INITIAL_RETRY_DELAY_SECONDS", 0.01)
    return FakeAgents.install(working_directory / "fake-agents", monkeypatch, "print('A reply.')")
