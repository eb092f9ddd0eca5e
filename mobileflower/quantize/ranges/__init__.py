"""Choosing the int8 range of every value."""
