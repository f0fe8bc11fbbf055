"""The tables and indexes of the hub's SQLite store, by version."""

from kxm_exec.base import run_statistics
from kxm_exec.base.database import StoreFormat
from kxm_exec.hub.store.statistics import backfill_statistics


def get_field(path: str) -> str:
    """Return the SQL for `path` in `record`. `json_valid` keeps damage from failing a query."""
    return f"CASE WHEN json_valid(record) THEN json_extract(record, '$.{path}') END"


_WAITING = get_field("waiting")
_MIGRATION_1 = (
    "CREATE TABLE definitions (hash TEXT PRIMARY KEY, source TEXT NOT NULL)",
    # `secret_variable` is null if the secret is inline in the definition.
    "CREATE TABLE callbacks (definition_id TEXT PRIMARY KEY, secret_variable TEXT)",
    """CREATE TABLE agents (
        id TEXT PRIMARY KEY, project TEXT NOT NULL, name TEXT NOT NULL, key_hash BLOB NOT NULL,
        presence TEXT NOT NULL, purpose TEXT NOT NULL, model TEXT, host TEXT,
        connected_ms INTEGER NOT NULL, seen_ms INTEGER NOT NULL, folded_name TEXT NOT NULL,
        UNIQUE (project, folded_name)
    )""",
    "CREATE INDEX agents_online ON agents (project) WHERE presence = 'online'",
    "CREATE INDEX agents_by_sight ON agents (project, seen_ms)",
    # A run's or a message's `seq` is part of its id. `due` is the time of its next sweep.
    # A purged run has a null `agent_id`, and its record is a `RunTombstone`.
    """CREATE TABLE runs (
        seq INTEGER PRIMARY KEY, delivery_key INTEGER NOT NULL, body_key INTEGER, agent_id TEXT,
        due TEXT, record TEXT NOT NULL
    )""",
    "CREATE INDEX runs_by_agent ON runs (agent_id) WHERE agent_id IS NOT NULL",
    "CREATE INDEX runs_by_due ON runs (due) WHERE due IS NOT NULL",
    # These keys are random, so each start writes a page of both indexes. They are CRC-32 values,
    # because narrow keys need fewer pages.
    "CREATE INDEX runs_by_delivery ON runs (delivery_key)",
    "CREATE INDEX runs_by_body ON runs (body_key) WHERE body_key IS NOT NULL",
    """CREATE TABLE messages (
        seq INTEGER PRIMARY KEY, recipient TEXT NOT NULL, retry_key TEXT, open INTEGER NOT NULL,
        due TEXT NOT NULL, record TEXT NOT NULL
    )""",
    "CREATE INDEX messages_open ON messages (recipient) WHERE open",
    "CREATE INDEX messages_by_due ON messages (due)",
    "CREATE INDEX messages_by_retry ON messages (retry_key) WHERE retry_key IS NOT NULL",
    """CREATE TABLE journal (
        seq INTEGER PRIMARY KEY, run_id TEXT NOT NULL, project TEXT NOT NULL, record TEXT NOT NULL
    )""",
    "CREATE INDEX journal_by_run ON journal (run_id)",
    "CREATE INDEX journal_by_project ON journal (project)",
)
_MIGRATION_2 = (
    # One row. From this version on, the `due` of a message or of a waiting run is in uptime, which
    # is the system time minus `offset_ms`. `uptime_ms` is null until a hub has saved it.
    """CREATE TABLE metadata (
        id INTEGER PRIMARY KEY, store_id TEXT NOT NULL, migrated INTEGER NOT NULL,
        uptime_ms INTEGER, offset_ms INTEGER NOT NULL, total_cost REAL NOT NULL
    )""",
    """INSERT INTO metadata
        SELECT 1, hex(randomblob(16)), user_version, NULL, 0, 0 FROM pragma_user_version""",
    "DROP INDEX runs_by_due",
    f"""CREATE INDEX runs_by_deadline ON runs (due)
        WHERE due IS NOT NULL AND {_WAITING} IS NOT NULL""",
    f"CREATE INDEX runs_by_export ON runs (due) WHERE due IS NOT NULL AND {_WAITING} IS NULL",
    f"""CREATE INDEX runs_by_failed_export ON runs ({get_field("failedExport")})
        WHERE due IS NOT NULL""",
    f"CREATE INDEX journal_by_id ON journal ({get_field('id')})",
    # `status` is one of `RUN_STATUSES`, or null for a tombstone. `subject_slot` is 0 for the active
    # run of a subject, `seq` for a blocked run, and null once a run has finished.
    *(
        f"ALTER TABLE runs ADD COLUMN {column}"
        for column in (
            *("definition_id TEXT", "status TEXT", "subject TEXT", "subject_slot INTEGER"),
            *("delivery_rank INTEGER", "body_rank INTEGER", "cost REAL NOT NULL DEFAULT 0"),
        )
    ),
    f"""UPDATE runs SET
        status = CASE
            WHEN {_WAITING} IS NOT NULL THEN 'waiting'
            ELSE coalesce({get_field("state.status")}, 'running')
        END,
        definition_id = (
            SELECT json_extract(source, '$.definition.id') FROM definitions
            WHERE hash = {get_field("definitionHash")} AND json_valid(source)
        )
        WHERE agent_id IS NOT NULL""",
    """UPDATE runs SET status = 'queued' WHERE status = 'running' AND json_valid(record)
        AND json_extract(record, '$.messageId') IN (
            SELECT json_extract(record, '$.id') FROM messages
            WHERE open AND json_valid(record) AND json_extract(record, '$.status') = 'queued'
        )""",
    "CREATE INDEX runs_by_status ON runs (status, definition_id) WHERE status IS NOT NULL",
    """CREATE UNIQUE INDEX runs_by_subject ON runs (subject, definition_id, subject_slot)
        WHERE subject IS NOT NULL""",
    # `DeliveryKey` explains the ranks. They are null in the rows of version 1.
    "DROP INDEX runs_by_delivery",
    "CREATE UNIQUE INDEX runs_by_delivery ON runs (delivery_key, delivery_rank)",
    "DROP INDEX runs_by_body",
    "CREATE UNIQUE INDEX runs_by_body ON runs (body_key, body_rank) WHERE body_key IS NOT NULL",
    """CREATE TABLE deliveries (
        seq INTEGER PRIMARY KEY, definition_id TEXT NOT NULL, result TEXT NOT NULL,
        record TEXT NOT NULL
    )""",
    """CREATE TABLE schedules (
        definition_id TEXT PRIMARY KEY, expression TEXT NOT NULL, next_ms INTEGER NOT NULL
    )""",
    "CREATE INDEX schedules_by_due ON schedules (next_ms)",
    # The times of these two tables are in uptime. A lease is valid while its worker has a row.
    """CREATE TABLE workers (
        agent_id TEXT NOT NULL, id TEXT NOT NULL, key_hash BLOB NOT NULL,
        expires_ms INTEGER NOT NULL, PRIMARY KEY (agent_id, id)
    )""",
    """CREATE TABLE leases (
        agent_id TEXT NOT NULL, scope TEXT NOT NULL, worker_id TEXT NOT NULL,
        granted_ms INTEGER NOT NULL, PRIMARY KEY (agent_id, scope)
    )""",
    "CREATE INDEX leases_by_age ON leases (agent_id, granted_ms)",
    """CREATE TABLE notifications (
        seq INTEGER PRIMARY KEY AUTOINCREMENT, target TEXT NOT NULL, payload TEXT NOT NULL,
        created_ms INTEGER NOT NULL, due_ms INTEGER NOT NULL, failure_count INTEGER NOT NULL
    )""",
    "CREATE INDEX notifications_by_due ON notifications (target, due_ms)",
    "CREATE INDEX notifications_by_age ON notifications (created_ms)",
    run_statistics.CREATE_TABLE,
)
FORMAT = StoreFormat(
    "hub", int.from_bytes(b"kxmH"), [_MIGRATION_1, _MIGRATION_2], {2: backfill_statistics}
)
