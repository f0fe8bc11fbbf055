"""The hub's prompts and the agents' requests. The `due` column is in uptime."""

from __future__ import annotations

from kxm_exec.base.checksummed_json import encode_record
from kxm_exec.hub.model.records import OPEN_STATUSES, MessageRecord, RunRecord
from kxm_exec.hub.store.session import Repository, parse_seq


class MessageRepository(Repository):
    def add_message(self, message: MessageRecord) -> None:
        key = message.get("idempotencyKey")
        message["seq"] = seq = parse_seq(message["id"])
        due = self._session.to_uptime(message["expiresAt"])
        row = (seq, message["to"], key and f"{message['from']} {key}", due)
        self._session.buffer_insert(
            "INSERT INTO messages VALUES (?, ?, ?, TRUE, ?, ?)", (*row, encode_record(message))
        )

    def save_message(self, message: MessageRecord, due: str) -> None:
        row = (
            message["status"] in OPEN_STATUSES,
            self._session.to_uptime(due),
            encode_record(message),
            message["seq"],
        )
        self._execute("UPDATE messages SET open = ?, due = ?, record = ? WHERE seq = ?", row)

    def get_message(self, message_id: str) -> MessageRecord | None:
        """Return the message, or None if it is unknown or purged. Raises `CorruptRecordError`."""
        messages = self._read_messages("WHERE seq = ?", parse_seq(message_id), strict=True)
        return next((message for message in messages if message["id"] == message_id), None)

    def get_version_1_prompt(self, run_id: str) -> MessageRecord | None:
        """Return the initial prompt of a run of version 1, where it had the next `seq`, or None."""
        messages = self._read_messages("WHERE seq = ?", parse_seq(run_id) + 1)
        return next((message for message in messages if message["from"].endswith(run_id)), None)

    def get_message_by_idempotency_key(self, sender_id: str, key: str) -> MessageRecord | None:
        """Return the newest message that `sender_id` sent with `key`, or None."""
        clauses = "WHERE retry_key = ? ORDER BY seq DESC LIMIT 1"
        return next(iter(self._read_messages(clauses, f"{sender_id} {key}", strict=True)), None)

    def list_open_messages(
        self, recipient_id: str, after_seq: int, now_iso: str, limit: int
    ) -> list[MessageRecord]:
        """Return up to `limit` unexpired open messages after `after_seq`, oldest first."""
        clauses = (
            f"{self._dialect.use_index('messages_open')}"
            " WHERE open AND recipient = ? AND seq > ? AND due > ? ORDER BY seq LIMIT ?"
        )
        return self._read_messages(
            clauses, recipient_id, after_seq, self._session.to_uptime(now_iso), limit
        )

    def list_open_requests(self, run: RunRecord) -> list[MessageRecord]:
        """Return the open messages that the coordinator of `run` has sent to peers about it."""
        clauses = (
            f"{self._dialect.use_index('messages_open')}"
            " WHERE open AND recipient != ? AND seq > ?"
            f" AND {self._dialect.find_text}(record, ?) > 0"
        )
        sender_id, run_id = run["targetAgentId"], run["id"]
        return [
            message
            for message in self._read_messages(clauses, sender_id, parse_seq(run_id), run_id)
            if (message["from"], message.get("correlationId")) == (sender_id, run_id)
        ]

    def list_run_messages(self, run_id: str, until_ms: int, limit: int) -> list[MessageRecord]:
        """Return the last `limit` retained prompts and peer requests of a run, oldest first."""
        clauses = (
            f"WHERE seq > ? AND seq < ? AND {self._dialect.find_text}(record, ?) > 0"
            " ORDER BY seq DESC LIMIT ?"
        )
        messages = self._read_messages(clauses, parse_seq(run_id), until_ms * 1000, run_id, limit)
        return [
            message
            for message in reversed(messages)
            if run_id in (message.get("workflowRunId"), message.get("correlationId"))
        ]

    def list_due_messages(self, now_iso: str, limit: int) -> list[MessageRecord]:
        """Return up to `limit` messages that are due to expire or to be purged."""
        clauses = "WHERE due <= ? ORDER BY due LIMIT ?"
        return self._read_messages(clauses, self._session.to_uptime(now_iso), limit)

    def count_open_messages(self) -> dict[str, int]:
        """Return the nonzero counts by recipient id."""
        query = (
            f"SELECT recipient, count(*) FROM messages {self._dialect.use_index('messages_open')}"
            " WHERE open GROUP BY recipient"
        )
        return dict(self._execute(query))

    def purge_message(self, message: MessageRecord) -> None:
        self._execute("DELETE FROM messages WHERE seq = ?", (message["seq"],))

    def _read_messages(
        self, clauses: str, *values: object, strict: bool = False
    ) -> list[MessageRecord]:
        query = f"SELECT {self._dialect.raw_record}, due FROM messages {clauses}"
        messages = []
        for message, due in self._session.decode_rows(query, values, strict):
            if message["status"] in OPEN_STATUSES:
                message["expiresAt"] = self._session.to_system_time(due)
            messages.append(message)
        return messages
