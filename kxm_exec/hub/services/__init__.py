"""The hub's business logic, independent of HTTP."""
