"""Finding copies of a photo."""
