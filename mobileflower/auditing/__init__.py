"""Finding the faults in a set of labelled photos."""
