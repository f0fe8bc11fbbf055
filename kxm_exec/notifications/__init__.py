"""Notifications about runs, for both planes: their `targets`, `payload` and `delivery`.

Each plane records which notifications it has delivered, and retries the others.
"""
