"""Masks the values of secret fields in source text.

It matches text instead of parsed data, because a secret must also be masked in a file with a
syntax error and under a misspelled key.
"""

from __future__ import annotations

import re

_SECRET_SPELLINGS = r"s[ecrt]{4,6} | se[a-z]{2}et | secr[a-z]{2} | e (?<!se) cret"
_CREDENTIAL_NAMES = "token | password"
_KEY_KINDS = "api | hmac | signing | private"
_SECRET_KEY = rf"""
    (?: {_SECRET_SPELLINGS} )
    (?: _?key | _?value | (?P<variable> _?env ) | s (?= ["']? : [ \t]* \{{ ) )?
    | {_CREDENTIAL_NAMES} | (?: {_KEY_KINDS} ) [-_]? key
"""
# `re` searches several times faster if each alternative starts with a literal.
_SECRET_KEY_PREFIX = f"(?x) {_SECRET_SPELLINGS} | {_CREDENTIAL_NAMES} | {_KEY_KINDS}"
_SECRET_VALUE = r"""
    # The separator: a line break after a quoted key, a colon, or a typo for a colon.
    (?: " (?= [ \t:\[]{0,200} [\r\n] ) [\s:\[]{1,200}+ (?= [^,{}\]] )
      | ["'“”]? [ \t]* [:=] | ["'] (?= [ \t]+ [^\s,}\]] ) | (?<= ["l][sS]ecret ) " [,;] )
    (?: \s{1,200} (?= ["'“] ) | [ \t]* )
    # The value: a correctly terminated string, or else the rest of the line.
    (?P<value> " (?: [^"\\\r\n] | \\. )*+ " (?= [ \t]* [,}\]] ) | [^\r\n]+ )
"""
_VARIABLE_NAME = r"""["']?_?[A-Z]{1,15}[0-9]?(?:_[A-Z0-9]{1,15})*["']?,?"""


def mask_secret_fields(text: str) -> str:
    """Return `text`, of the same length, with asterisks for the values of secret-like keys."""
    # Most text has no such key, and a case-sensitive search rules it out much faster.
    if not re.search(_SECRET_KEY_PREFIX, text.casefold()):
        return text
    return re.sub(f"(?x)(?i:{_SECRET_KEY}){_SECRET_VALUE}", _mask_value, text)


def is_variable_name(text: str) -> bool:
    """Return whether `text` is a conventional variable name, and so not a pasted secret."""
    return text.isidentifier() and re.fullmatch(_VARIABLE_NAME, text) is not None


def _mask_value(match: re.Match[str]) -> str:
    value = match["value"]
    if match["variable"] and re.fullmatch(_VARIABLE_NAME, value):
        return match[0]
    quote = '"' if len(value) > 1 and value[0] == value[-1] == '"' else ""
    asterisks = "*" * (len(value) - 2 * len(quote))
    return f"{match[0].removesuffix(value)}{quote}{asterisks}{quote}"
