"""Models that are published by name, or in a folder with their configuration."""
