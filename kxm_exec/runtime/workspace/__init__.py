"""A run's directories, locks, logs, processes and Git state."""
