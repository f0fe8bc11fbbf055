"""A run's events, their storage, and the history that they replay into."""
