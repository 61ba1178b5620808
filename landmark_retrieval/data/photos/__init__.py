"""Finding photos on disk, and reading them as a viewer shows them."""
