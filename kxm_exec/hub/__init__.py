"""The hub: serves webhook workflows to the agents that execute them.

The layers are `model` < `store` < `reports` < `services` < `http`. A service validates before it
writes, because concurrent requests share one transaction and cannot be rolled back individually.
"""
