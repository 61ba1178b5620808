"""The one loop from photos to descriptors, on any device and in any precision."""
