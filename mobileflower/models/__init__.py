"""Architectures, checkpoints and run folders."""
