"""Pure decisions about a run: no I/O, and the time is a parameter."""
