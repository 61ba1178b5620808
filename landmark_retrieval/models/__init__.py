"""The network, its folder on disk, and the one loop from photos to descriptors."""
