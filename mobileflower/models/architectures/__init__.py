"""The networks that `--arch` names."""
