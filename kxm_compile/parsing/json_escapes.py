"""Normalizes Unicode escapes in JSON text, without changing any offset."""

import re

# An escaped backslash, a surrogate pair, or a lone surrogate in group 1.
_ESCAPE = r"\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f][0-9a-f]{2})"


def replace_lone_surrogates(text: str) -> str:
    """Return `text` with each escaped lone surrogate, which UTF-8 cannot encode, as U+FFFD."""
    if "\\ud" not in text and "\\uD" not in text:
        return text
    return re.sub(_ESCAPE, _replace_escape, text, flags=re.IGNORECASE)


def _replace_escape(match: re.Match[str]) -> str:
    return r"\ufffd" if match[1] else match[0]
