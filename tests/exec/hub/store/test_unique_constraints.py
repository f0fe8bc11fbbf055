"""The schema itself rejects a writer whose lookup is stale, whatever lock it holds."""

from contextlib import closing

import pytest

from kxm_exec.base.database import DRIVER_ERRORS
from kxm_exec.base.hub_workspace import HubWorkspace
from kxm_exec.hub.store.opening import open_hub_store


@pytest.fixture
def stores(tmp_path):
    """Two connections to one store."""
    workspace = HubWorkspace(tmp_path / ".kxm")
    with closing(open_hub_store(workspace)) as first, closing(open_hub_store(workspace)) as second:
        yield first, second


def look_up_key(store, delivery_id, payload_hash, definition_id="flow"):
    with store.transaction():
        return store.runs.look_up_delivery(
            definition_id, delivery_id, payload_hash, is_body_indexed=True, is_body_unique=True
        ).key


def add_run(store, key, now_ms, **fields):
    """Bypass `transaction`, which would translate the driver's error."""
    store.begin()
    record = {"id": store.session.generate_id("run", now_ms), "targetAgentId": "a", **fields}
    try:
        store.runs.add_run(record, key)
        store.commit()
    finally:
        store.rollback()


@pytest.mark.parametrize(
    ("delivery_id", "payload_hash", "subject", "constraint"),
    [
        ("first", "other", "B", "delivery"),
        ("other", "hash", "B", "body"),
        ("other", "other", "A", "subject"),
    ],
)
def test_second_writer_violates_a_constraint(
    stores, delivery_id, payload_hash, subject, constraint
):
    first, second = stores
    stale_key = look_up_key(second, delivery_id, payload_hash)
    add_run(first, look_up_key(first, "first", "hash"), 1, subject="A")
    with pytest.raises(DRIVER_ERRORS, match=f"(?i)unique constraint.*{constraint}"):
        add_run(second, stale_key, 2, subject=subject)
    with second.transaction():
        assert second.run_lists.count_unfinished_runs("flow") == 1


def test_subject_admits_blocked_and_finished_runs_and_other_definitions(stores):
    store, _ = stores
    variants = [{"state": {"status": "failed"}}] * 2 + [{}] + [{"blocked": True}] * 2
    for number, fields in enumerate(variants):
        add_run(store, look_up_key(store, str(number), str(number)), 1, subject="A", **fields)
    add_run(store, look_up_key(store, "0", "0", "other"), 1, subject="A")
    with store.transaction():
        assert store.run_lists.count_runs_by_status() == {"queued": 2, "running": 2, "waiting": 0}
