"""The small typed graph that every format is written from."""
