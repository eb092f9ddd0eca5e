"""The programs that run a model on ARM."""
