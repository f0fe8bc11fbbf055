"""Static analysis of all possible runs of a graph.

A run is any sequence of `list_possible_results` applied through `advance`. `flow` solves most
budget queries on a flow network, and `search` solves the rest by calling `advance`. Every witness
from either is replayed through `advance` before it is reported.

Every function in this package requires a graph that passed the load rules.
"""


class SearchLimitError(Exception):
    """A query exceeded its work limit, so its answer is unknown."""
