"""Bundling an export into an app."""
