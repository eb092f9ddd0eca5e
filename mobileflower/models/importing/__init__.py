"""From the files and modules that people have to a classifier."""
