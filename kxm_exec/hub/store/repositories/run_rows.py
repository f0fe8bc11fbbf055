"""Converts between run records and the rows of `runs`."""

from __future__ import annotations

from kxm_exec.base.checksummed_json import encode_record
from kxm_exec.hub.model.records import RunRecord
from kxm_exec.hub.store.session import Session, parse_seq


def read_runs(
    session: Session, condition: str, *values: object, strict: bool = False
) -> list[RunRecord]:
    """Return the unpurged runs that match `condition`, which may end in `ORDER BY` and `LIMIT`.

    With `strict`, a damaged record raises `CorruptRecordError`. Otherwise it is skipped.
    """
    query = (
        f"SELECT {session.dialect.raw_record}, due, status, cost FROM runs"
        f" WHERE agent_id IS NOT NULL AND {condition}"
    )
    runs = []
    for run, due, status, cost in session.decode_rows(query, values, strict):
        # These two columns change without the record, so they override it.
        run.pop("queued", None)
        if status == "queued":
            run["queued"] = True
        if cost:
            run["cost"] = cost
        if "waiting" in run:
            run["waiting"]["expiresAt"] = session.to_system_time(due)
        runs.append(run)
    return runs


def encode_run(run: RunRecord) -> tuple[str, int | None, str]:
    """Return the columns `status`, `subject_slot` and `record`."""
    status = run["state"]["status"] if "state" in run else "running"
    subject_slot = None
    if status == "running":
        if "subject" in run:
            subject_slot = parse_seq(run["id"]) if "blocked" in run else 0
        if "waiting" in run:
            status = "waiting"
        elif "queued" in run or "blocked" in run:
            status = "queued"
    return status, subject_slot, encode_record(run)
