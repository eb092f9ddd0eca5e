"""Running an exported file on a phone, or under emulation."""
