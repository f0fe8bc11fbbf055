"""The default store: one SQLite file, which one process serves."""
