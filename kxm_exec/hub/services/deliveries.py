"""Records what the hub did with each authentic delivery. A record never contains a body."""

from __future__ import annotations

from kxm_compile.base.quoting import truncate_text
from kxm_compile.model.template import format_filter_value
from kxm_compile.model.triggers import Mismatch
from kxm_exec.hub.model.records import Json
from kxm_exec.hub.services.context import HubContext

_MAX_VALUE_LENGTH = 128


def record_delivery(
    hub: HubContext, definition_id: str, delivery_id: str, result: str, fields: Json
) -> None:
    """Add a record with `result`, one of `DELIVERY_RESULTS`. Fields that are None are omitted."""
    record = {
        "receivedAt": hub.now_iso,
        "definitionId": definition_id,
        "deliveryId": delivery_id,
        "result": result,
    }
    for name, value in fields.items():
        if value is not None:
            record[name] = value
    hub.store.deliveries.add_record(record)


def describe_mismatch(mismatch: Mismatch) -> Json:
    """Return the `cause`, the `path` and the truncated `value` of an ignored delivery."""
    value = mismatch.value
    if value is not None:
        value = truncate_text(format_filter_value(value), _MAX_VALUE_LENGTH)
    cause = "filter" if mismatch.condition else "event"
    return {"cause": cause, "path": mismatch.path, "value": value}
