"""The benchmarks: where each is published, how it is read, and how it is scored."""
