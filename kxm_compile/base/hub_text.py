"""String operations with JavaScript semantics, so that the hub accepts what upstream accepts."""

import re

_WHITESPACE = (
    "\t\n\v\f\r \xa0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a"
    "\u2028\u2029\u202f\u205f\u3000\ufeff"
)
_WHITESPACE_RUN = re.compile(f"[{_WHITESPACE}]+")


def trim_whitespace(text: str) -> str:
    """Return `text` without the leading and trailing whitespace that JavaScript trims."""
    return text.strip(_WHITESPACE)


def get_utf16_length(text: str) -> int:
    """Return the length of `text` in UTF-16 code units, where an emoji counts as two."""
    return len(text) if text.isascii() else len(text.encode("utf-16-le", "surrogatepass")) // 2


def normalize_evidence_key(text: str) -> str:
    """Return the stored form of an evidence key: lowercase, with whitespace collapsed."""
    return _WHITESPACE_RUN.sub(" ", trim_whitespace(text)).lower()
