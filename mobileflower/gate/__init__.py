"""Deciding whether an exported file kept its accuracy, and reporting that."""
