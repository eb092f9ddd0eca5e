"""Choosing the integer weights."""
