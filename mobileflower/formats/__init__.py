"""The file formats: a folder for each, with its writer, runtime and metadata."""
