"""The entry points above both engines."""
