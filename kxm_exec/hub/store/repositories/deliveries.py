"""The bounded log of authentic deliveries."""

from __future__ import annotations

from kxm_exec.base.checksummed_json import decode_record, encode_record
from kxm_exec.hub.model.listing import DeliveryFilter
from kxm_exec.hub.model.records import Json
from kxm_exec.hub.store.session import MAX_SEQ, Repository

MAX_DELIVERY_COUNT = 5000


class DeliveryRepository(Repository):
    def add_record(self, record: Json) -> None:
        row = (record["definitionId"], record["result"], encode_record(record))
        self._session.buffer_insert(
            "INSERT INTO deliveries (definition_id, result, record) VALUES (?, ?, ?)", row
        )

    def delete_oldest(self) -> None:
        """Keep only the newest `MAX_DELIVERY_COUNT` records."""
        query = "DELETE FROM deliveries WHERE seq <= (SELECT max(seq) FROM deliveries) - ?"
        self._execute(query, (MAX_DELIVERY_COUNT,))

    def list_records(self, selection: DeliveryFilter, before: int | None, limit: int) -> list[Json]:
        """Return up to `limit` records whose `seq` is below `before`, newest first."""
        query = (
            "SELECT seq, record FROM deliveries WHERE seq < ?"
            " AND definition_id = coalesce(?, definition_id) AND result = coalesce(?, result)"
            " ORDER BY seq DESC LIMIT ?"
        )
        values = (before or MAX_SEQ, selection.definition_id, selection.result, limit)
        return [{"seq": seq, **decode_record(text)} for seq, text in self._execute(query, values)]
