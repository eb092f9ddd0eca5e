"""The built-in model's calibration images."""
