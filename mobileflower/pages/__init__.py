"""What every HTML page shares: its frame, its style, its macros and its embedded photos."""
