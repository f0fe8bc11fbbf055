"""Converts schema-valid documents into the model, with every default filled in."""
