"""Lint rules, one module per family. `runs` and the `run_*` modules analyze complete runs."""
