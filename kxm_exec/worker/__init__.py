"""Runs a harness as a long-lived agent on a hub."""
