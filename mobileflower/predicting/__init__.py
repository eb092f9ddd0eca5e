"""What `predict` returns and draws."""
