"""The files that an app receives."""
