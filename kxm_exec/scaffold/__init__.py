"""The starter project that `kxm init` writes."""
