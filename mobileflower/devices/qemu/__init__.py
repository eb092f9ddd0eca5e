"""Emulated ARM cores."""
