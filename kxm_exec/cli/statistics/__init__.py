"""`kxm runs stats` and `kxm workflow stats`, which print the same report for both planes."""
