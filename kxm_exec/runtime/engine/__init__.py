"""The local engine: the driver loop, and the public `Runtime` and `Run`."""
