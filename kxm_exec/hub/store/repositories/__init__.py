"""The SQL of both engines, by aggregate. Requests use only bounded, indexed queries."""
