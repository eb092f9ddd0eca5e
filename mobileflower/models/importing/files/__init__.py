"""What checkpoint files hold: their weights, and what was saved beside them."""
