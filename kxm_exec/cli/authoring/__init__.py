"""Commands that create, check and draw definitions."""
