"""Online backups of both planes' stores, and their verified restoration."""
