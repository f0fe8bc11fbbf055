"""`kxm runtime`: the worker of the Temporal engine."""
