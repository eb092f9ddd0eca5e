"""Photos, labels, dataset layouts and splits."""
