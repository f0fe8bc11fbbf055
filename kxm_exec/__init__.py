"""Code with side effects: the stores, the Runtime, the hub and the command line."""
