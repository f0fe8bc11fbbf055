"""The read model over both planes. No query writes.

`models` defines what both planes have in common. Each plane has an adapter (`runtime_runs`,
`hub_runs`) and its value types (`runtime_models`, `hub_models`). `routing` selects the adapter
for a run id. `hub_sources` has paged reads of a local or a remote hub.
"""
