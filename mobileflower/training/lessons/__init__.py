"""What the loop can teach: a head on features, or a network on photos."""
