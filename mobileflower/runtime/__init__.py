"""Running an exported file on this machine."""
