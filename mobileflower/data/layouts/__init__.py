"""The ways in which datasets are laid out on disk."""
