"""The shared store: a PostgreSQL schema, which any number of processes serve."""
