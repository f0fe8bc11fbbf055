"""The typed graph, workflow and project that both formats lower into."""
