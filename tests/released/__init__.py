"""Compatibility with f5437a6: the state that it stored and the `--json` keys that it printed.

`write_fixtures` wrote `data/` with that release. A failure here means that a user's stored data or
script would break, so change the product or add a migration, and leave the tests and data as is.
"""
