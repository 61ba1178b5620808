"""Descriptors on disk: the store, and the formats of other tools."""
