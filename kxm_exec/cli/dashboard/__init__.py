"""`kxm dash`."""
