"""Rewrites that keep the float result."""
