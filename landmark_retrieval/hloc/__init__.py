"""Functions that take the place of the two retrieval steps of hloc, with its arguments and its files."""
