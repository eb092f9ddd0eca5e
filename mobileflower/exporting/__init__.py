"""From a float model to a verified export folder."""
