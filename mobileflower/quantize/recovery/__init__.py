"""Costlier steps, for a model that failed the gate."""
