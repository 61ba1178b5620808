"""Other projects' checkpoints as models of ours: a file for each format, and the published ones by name."""
