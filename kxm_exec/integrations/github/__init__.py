"""Watches a pull request's checks, and signals the run that waits for them."""
