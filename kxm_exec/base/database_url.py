"""`KXM_DATABASE_URL`, which selects PostgreSQL as the hub's store."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import unquote

from kxm_compile.base.errors import UsageError

DATABASE_URL_VARIABLE = "KXM_DATABASE_URL"
# A misplaced `@` or `/` is rejected: libpq would report part of the password as the host name.
_URL = re.compile(
    r"postgres(?:ql)?://(?:[^:@/?]*(?::(?P<password>[^@/]*))?@)?"
    r"(?P<location>[^@?]*)(?:\?(?P<query>[^@]*))?"
)


@dataclass(frozen=True)
class DatabaseUrl:
    """`str` and `repr` omit the user, the password and the parameters."""

    location: str
    text: str = field(repr=False)
    passwords: frozenset[str] = field(repr=False)
    """Each password in the URL, as written and decoded."""

    def __str__(self) -> str:
        return f"postgresql://{self.location}"


def read_database_url(environment: Mapping[str, str]) -> DatabaseUrl | None:
    """Return the URL, or None if the variable is unset. Raises `UsageError` if it is invalid."""
    text = environment.get(DATABASE_URL_VARIABLE, "").strip()
    if not text:
        return None
    if not (match := _URL.fullmatch(text)):
        raise build_url_error()
    passwords = {match["password"], *re.findall(r"password=([^&]+)", match["query"] or "")}
    passwords -= {None, ""}
    return DatabaseUrl(match["location"], text, frozenset({*passwords, *map(unquote, passwords)}))


def build_url_error() -> UsageError:
    """Return the error for an invalid URL. It does not quote the value."""
    return UsageError(
        "invalid_setting",
        f"{DATABASE_URL_VARIABLE} must have the form postgresql://USER:PASSWORD@HOST:PORT/DATABASE,"
        " with only libpq's parameters; percent-encode `@`, `/`, `%` and spaces in a value",
    )
