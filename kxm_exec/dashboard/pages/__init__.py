"""The routes. Each is a blocking function, which `routing` runs in a worker thread."""
