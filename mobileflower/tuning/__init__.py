"""The search for the best model at a cost."""
