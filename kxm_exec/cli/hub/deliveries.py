"""The handler of `kxm hub deliveries`."""

from __future__ import annotations

from kxm_compile.base.formatting import format_count
from kxm_exec.cli.framework.hub_requests import redact_secrets
from kxm_exec.cli.framework.options import get_workspace_option
from kxm_exec.cli.framework.output import print_result
from kxm_exec.cli.framework.tables import format_table
from kxm_exec.hub.model.listing import DeliveryFilter
from kxm_exec.queries.hub_models import Json
from kxm_exec.queries.hub_sources import LocalHubSource


def print_deliveries(definition_id: str | None, result: str | None, limit: int) -> None:
    source = LocalHubSource(get_workspace_option())
    page = source.list_deliveries(DeliveryFilter(definition_id, result), None, limit)
    records = redact_secrets(page.deliveries)
    lines = [format_count(len(records), "delivery", "deliveries")]
    if records:
        header = ("RECEIVED", "DEFINITION", "DELIVERY", "SUBJECT", "RESULT", "DETAIL")
        lines += format_table([header, *map(_build_row, records)])
    is_truncated = page.next_cursor is not None
    if is_truncated:
        lines.append("older deliveries not shown; raise --limit to list them")
    print_result("\n".join(lines), deliveries=records, truncated=is_truncated)


def _build_row(record: Json) -> tuple[str, ...]:
    if "path" in record:
        value = f"`{record['value']}`" if "value" in record else "missing"
        detail = f"{record['path']} is {value}"
    else:
        detail = " ".join(
            record[name] for name in ("cause", "runId", "signalKey") if name in record
        )
    return (
        f"{record['receivedAt'].partition('.')[0]}Z",
        record["definitionId"],
        record["deliveryId"],
        record.get("subject", "-"),
        record["result"],
        detail,
    )
