"""Documents, locations in them, and the findings that refer to those locations."""
