"""The stored form of journal events: `[timestamp_ms, tag, fields]`.

Tags and keys are the storage format, and are independent of the Python names. Adding one requires
a new store version.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from kxm_compile.base.formatting import find_closest_match
from kxm_exec.runtime.journal import events
from kxm_exec.runtime.journal.events import Event

# The tag of each event type, and the key of each of its fields in declaration order.
_FORMATS: dict[type[Event], tuple[str, str]] = {
    events.AttemptStarted: ("Began", "step attempt"),
    events.AgentCallFinished: (
        "Called",
        "seat agent model ms end outcome summary evidence cost lacks asked_again log changed"
        " input_tokens output_tokens error_class",
    ),
    events.ChangesChecked: ("ChangesChecked", "agent log changed"),
    events.InputReceived: ("Answered", "outcome summary evidence by delivery"),
    events.AttemptFinished: ("Settled", "outcome unhandled summary evidence output seals"),
    events.StatusChanged: ("Changed", "status reason detail awaited"),
    events.RecoveryChosen: ("Recovered", "action by"),
    events.QuorumDegraded: ("Degraded", "step attempt key reason by"),
    events.CancelRequested: ("CancelAsked", "by"),
    events.RouteSwitched: ("RouteSwitched", "slot agent role from to reason effort"),
    events.RetryScheduled: ("RetryScheduled", "slots at"),
    events.AttemptsReused: ("AttemptsReused", "by"),
    events.NoteAdded: ("Noted", "text"),
    events.WorkspacePlanned: (
        "WorkspacePlanned",
        "mode path checkout git_directory subdirectory branch base snapshot commit branch_commit"
        " untracked excluded environments",
    ),
    events.WorkspacePrepared: ("WorkspacePrepared", ""),
    events.CheckpointRecorded: ("CheckpointRecorded", "commit branch_commit branch"),
    events.WorkspaceRestored: ("WorkspaceRestored", ""),
    events.ChangesAccepted: ("ChangesAccepted", "by paths commit branch_commit branch"),
    events.CheckoutReplaced: ("CheckoutReplaced", "old_root"),
}
_TYPES = {tag: event_type for event_type, (tag, _) in _FORMATS.items()}
_FIELDS_BY_KEY = {
    tag: dict(zip(keys.split(), event_type._fields, strict=True))
    for event_type, (tag, keys) in _FORMATS.items()
}
_REQUIRED = object()
# The tag of each event type, and the key and default value of each of its fields.
_ENCODINGS = {
    event_type: (
        tag,
        [
            (key, event_type._field_defaults.get(field, _REQUIRED))
            for key, field in _FIELDS_BY_KEY[tag].items()
        ],
    )
    for tag, event_type in _TYPES.items()
}


def encode_event(timestamp_ms: int, event: Event) -> list[Any]:
    """Return the stored form of `event`. Fields that have their default value are omitted."""
    tag, keys_and_defaults = _ENCODINGS[type(event)]
    fields = {}
    for index, (key, default) in enumerate(keys_and_defaults):
        if event[index] != default:
            fields[key] = event[index]
    return [timestamp_ms, tag, fields]


def decode_event(entry: Sequence[Any]) -> tuple[int, Event]:
    """Return the timestamp and event of `entry`. Raises `LookupError` or `TypeError`."""
    timestamp_ms, tag, fields = entry
    fields_by_key = _FIELDS_BY_KEY[tag]
    return timestamp_ms, _TYPES[tag](**{fields_by_key[key]: fields[key] for key in fields})


def describe_unknown_format(entry: Sequence[Any]) -> str | None:
    """Return the tag or key of `entry` that this version does not know, if any."""
    _, tag, fields = entry
    if tag not in _FIELDS_BY_KEY:
        return None if _is_corrupted_name(tag, _FIELDS_BY_KEY) else f"unknown event `{tag}`"
    known_keys = _FIELDS_BY_KEY[tag].keys()
    for key in sorted(fields.keys() - known_keys):
        if not _is_corrupted_name(key, known_keys - fields.keys()):
            return f"unknown field `{key}` in event `{tag}`"
    return None


def _is_corrupted_name(name: str, known_names: Iterable[str]) -> bool:
    """Detect a name that was corrupted before its record had a checksum."""
    same_length = [known for known in known_names if len(known) == len(name)]
    return find_closest_match(name, same_length, cutoff=0.5) is not None
