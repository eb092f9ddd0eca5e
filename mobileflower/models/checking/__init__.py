"""Evidence that a float model is, or isn't, being run as it was trained."""
