"""The export report, as data and as a page."""
