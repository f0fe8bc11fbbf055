"""Parses an option whose value is a JSON object, given inline or as `@FILE`."""

from __future__ import annotations

import json
from typing import Any, NoReturn

from kxm_compile.base.errors import UsageError
from kxm_exec.base.directories import resolve_user_path


def parse_json_object(
    value: str, option_name: str, expected: str = "a JSON object or @FILE"
) -> dict[str, Any]:
    """Return the object in `value`, or in the file that follows a leading `@`.

    Raises `invalid_payload`, whose message says that `option_name` must be `expected`.
    """

    def reject_value(cause: object) -> NoReturn:
        raise UsageError("invalid_payload", f"{option_name} must be {expected}: {cause}")

    is_file = value.startswith("@")
    try:
        text = resolve_user_path(value[1:]).read_bytes() if is_file else value
        data = json.loads(text, parse_constant=lambda name: reject_value(f"JSON has no {name}"))
    except OSError as error:
        reject_value(f"{error.filename}: {error.strerror}")
    except UnicodeDecodeError as error:
        reject_value(f"byte {error.start + 1} of {value[1:]} is not UTF-8; save the file as UTF-8")
    except json.JSONDecodeError as error:
        if value.endswith(".json") and not is_file:
            reject_value(f"to read the file, write @{value}")
        reject_value(_format_syntax_error(error))
    except (ValueError, RecursionError) as error:
        reject_value(error)
    if not isinstance(data, dict):
        reject_value("this value is not an object")
    return data


def _format_syntax_error(error: json.JSONDecodeError) -> str:
    # The compiler's parser is slow to import, but has specific messages for common errors.
    from kxm_compile.parsing.reader import parse_document

    if not error.doc.strip():
        return "it is empty"
    _, findings = parse_document(error.doc.encode(errors="replace"), "", "json")
    cause = findings[0].message if findings else error.msg
    return f"{cause} (line {error.lineno} column {error.colno})"
