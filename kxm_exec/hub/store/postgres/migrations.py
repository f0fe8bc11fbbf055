"""The hub's PostgreSQL schema, by version. `sqlite/migrations.py` explains the columns."""

from kxm_exec.base.database import Connection, StoreError

_MIGRATION_1 = (
    "CREATE TABLE schema_version (version integer NOT NULL)",
    "INSERT INTO schema_version VALUES (0)",
    # The `json` operators reject a document that contains the escape sequence of U+0000.
    r"""CREATE FUNCTION get_field(record text, name text) RETURNS text LANGUAGE sql IMMUTABLE
        RETURN replace(record, '\u0000', '\u0001')::json ->> name""",
    """CREATE TABLE metadata (
        id integer PRIMARY KEY, store_id text NOT NULL, migrated integer NOT NULL,
        uptime_ms bigint, offset_ms bigint NOT NULL, total_cost float8 NOT NULL
    )""",
    "INSERT INTO metadata VALUES (1, gen_random_uuid(), 0, NULL, 0, 0)",
    "CREATE TABLE definitions (hash text PRIMARY KEY, source text NOT NULL)",
    "CREATE TABLE callbacks (definition_id text PRIMARY KEY, secret_variable text)",
    """CREATE TABLE agents (
        id text PRIMARY KEY, project text NOT NULL, name text NOT NULL, key_hash bytea NOT NULL,
        presence text NOT NULL, purpose text NOT NULL, model text, host text,
        connected_ms bigint NOT NULL, seen_ms bigint NOT NULL, folded_name text NOT NULL,
        UNIQUE (project, folded_name)
    )""",
    "CREATE INDEX agents_online ON agents (project) WHERE presence = 'online'",
    "CREATE INDEX agents_by_last_seen ON agents (project, seen_ms)",
    """CREATE TABLE runs (
        seq bigint PRIMARY KEY, delivery_key bigint NOT NULL, body_key bigint, agent_id text,
        due text COLLATE "C", record text NOT NULL, definition_id text, status text, subject text,
        subject_slot bigint, delivery_rank integer, body_rank integer,
        cost float8 NOT NULL DEFAULT 0
    )""",
    "CREATE INDEX runs_by_agent ON runs (agent_id, seq)",
    """CREATE INDEX runs_by_deadline ON runs (due)
        WHERE due IS NOT NULL AND get_field(record, 'waiting') IS NOT NULL""",
    """CREATE INDEX runs_by_export ON runs (due)
        WHERE due IS NOT NULL AND get_field(record, 'waiting') IS NULL""",
    """CREATE INDEX runs_by_failed_export ON runs (get_field(record, 'failedExport'))
        WHERE due IS NOT NULL""",
    "CREATE INDEX runs_by_status ON runs (status, definition_id, seq) WHERE status IS NOT NULL",
    """CREATE UNIQUE INDEX runs_by_subject ON runs (subject, definition_id, subject_slot)
        WHERE subject IS NOT NULL""",
    "CREATE UNIQUE INDEX runs_by_delivery ON runs (delivery_key, delivery_rank)",
    "CREATE UNIQUE INDEX runs_by_body ON runs (body_key, body_rank) WHERE body_key IS NOT NULL",
    """CREATE TABLE messages (
        seq bigint PRIMARY KEY, recipient text NOT NULL, retry_key text, open boolean NOT NULL,
        due text COLLATE "C" NOT NULL, record text NOT NULL
    )""",
    "CREATE INDEX messages_open ON messages (recipient, seq) WHERE open",
    "CREATE INDEX messages_by_due ON messages (due)",
    "CREATE INDEX messages_by_retry ON messages (retry_key, seq) WHERE retry_key IS NOT NULL",
    """CREATE TABLE journal (
        seq bigserial PRIMARY KEY, run_id text NOT NULL, project text NOT NULL, record text NOT NULL
    )""",
    "CREATE INDEX journal_by_run ON journal (run_id, seq)",
    "CREATE INDEX journal_by_project ON journal (project, seq)",
    "CREATE INDEX journal_by_id ON journal (get_field(record, 'id'))",
    """CREATE TABLE deliveries (
        seq bigserial PRIMARY KEY, definition_id text NOT NULL, result text NOT NULL,
        record text NOT NULL
    )""",
    """CREATE TABLE schedules (
        definition_id text PRIMARY KEY, expression text NOT NULL, next_ms bigint NOT NULL
    )""",
    "CREATE INDEX schedules_by_due ON schedules (next_ms)",
    """CREATE TABLE workers (
        agent_id text NOT NULL, id text NOT NULL, key_hash bytea NOT NULL,
        expires_ms bigint NOT NULL, PRIMARY KEY (agent_id, id)
    )""",
    """CREATE TABLE leases (
        agent_id text NOT NULL, scope text NOT NULL, worker_id text NOT NULL,
        granted_ms bigint NOT NULL, PRIMARY KEY (agent_id, scope)
    )""",
    "CREATE INDEX leases_by_age ON leases (agent_id, granted_ms)",
    """CREATE TABLE notifications (
        seq bigserial PRIMARY KEY, target text NOT NULL, payload text NOT NULL,
        created_ms bigint NOT NULL, due_ms bigint NOT NULL, failure_count integer NOT NULL
    )""",
    "CREATE INDEX notifications_by_due ON notifications (target, due_ms)",
    "CREATE INDEX notifications_by_age ON notifications (created_ms)",
    """CREATE TABLE run_statistics (
        run_id text PRIMARY KEY, workflow text NOT NULL, ended_at bigint NOT NULL,
        run_key text NOT NULL, run_measures bytea NOT NULL,
        attempt_keys text NOT NULL, attempt_measures bytea NOT NULL
    )""",
    # A SQLite hub keeps the content of these two tables in memory.
    "CREATE TABLE heartbeats (agent_id text PRIMARY KEY, uptime_ms bigint NOT NULL)",
    """CREATE TABLE events (
        seq bigint PRIMARY KEY, created_at timestamptz NOT NULL DEFAULT now(), batch text NOT NULL
    )""",
    "CREATE INDEX events_by_age ON events (created_at)",
)
_MIGRATIONS = (_MIGRATION_1,)


def migrate_schema(connection: Connection, location: str, *, read_only: bool) -> None:
    """Apply the missing migrations, in the caller's transaction. Raises `StoreError`."""
    # A query sees a concurrent migration's tables, whereas `to_regclass` reads a cache.
    query = "SELECT tablename::text FROM pg_tables WHERE schemaname = 'kxm_hub'"
    tables = connection.execute(query).fetchall()
    version = 0
    if ("schema_version",) in tables:
        version = connection.execute("SELECT version FROM kxm_hub.schema_version").fetchone()[0]
    elif tables:
        message = f"the schema kxm_hub of {location} is not a hub store; it is unchanged"
        raise StoreError("store_foreign", message)
    if version > len(_MIGRATIONS):
        message = f"{location} was written by a newer kxm-toolkit; upgrade to open it"
        raise StoreError("store_too_new", message)
    if version == len(_MIGRATIONS):
        return
    if read_only:
        message = f"{location} has no hub store of this version; run `kxm hub start` first"
        raise StoreError("state_unavailable", message)
    if not connection.execute("SELECT 1 FROM pg_namespace WHERE nspname = 'kxm_hub'").fetchone():
        connection.execute("CREATE SCHEMA kxm_hub")
    for statements in _MIGRATIONS[version:]:
        for statement in statements:
            connection.execute(statement)
    connection.execute("UPDATE schema_version SET version = ?", (len(_MIGRATIONS),))
