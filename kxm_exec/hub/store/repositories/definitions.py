"""The snapshots of the definitions that runs are pinned to, and their callback variables."""

from __future__ import annotations

from kxm_exec.base.checksummed_json import decode_record, encode_record
from kxm_exec.hub.model.records import Json
from kxm_exec.hub.store.session import Repository


class DefinitionRepository(Repository):
    def save_definition(self, definition_hash: str, source: Json) -> None:
        self._execute(
            "INSERT INTO definitions VALUES (?, ?) ON CONFLICT DO NOTHING",
            (definition_hash, encode_record(source)),
        )

    def get_definition(self, definition_hash: str) -> Json:
        """Return the stored snapshot with `definition_hash`."""
        query = "SELECT source FROM definitions WHERE hash = ?"
        (source,) = self._execute(query, (definition_hash,)).fetchone()
        return dict(decode_record(source))

    def get_callback_variables(self) -> dict[str, str | None]:
        """Return each definition's callback secret variable as of the last hub start."""
        return dict(self._execute("SELECT * FROM callbacks"))

    def replace_callback_variables(self, variables: dict[str, str | None]) -> None:
        self._execute("DELETE FROM callbacks")
        self._session.connection.executemany(
            "INSERT INTO callbacks VALUES (?, ?)", variables.items()
        )

    def probe_write(self) -> None:
        """Write and delete a placeholder row, so that the commit tests the disk."""
        self._execute("INSERT INTO definitions VALUES ('', '')")
        self._execute("DELETE FROM definitions WHERE hash = ''")
