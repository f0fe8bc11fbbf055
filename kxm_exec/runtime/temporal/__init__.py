"""The Temporal engine. It needs the `temporal` extra, and is imported only when it is used.

A Temporal workflow owns the run's journal, and schedules one activity for each attempt that needs
a machine. Code, logs and the run's record move through a Git remote. Each machine keeps a replica
of the journal in its own store, so every query reads these runs like local ones.
"""
