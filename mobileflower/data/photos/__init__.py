"""One photo, from its file to a model's pixels."""
