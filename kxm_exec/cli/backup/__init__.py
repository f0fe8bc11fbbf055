"""`kxm backup` and `kxm restore`."""
