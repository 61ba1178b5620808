"""The HTTP service and its page. This needs the `serve` extra."""
