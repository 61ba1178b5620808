"""Fetching and unpacking published data sets."""
