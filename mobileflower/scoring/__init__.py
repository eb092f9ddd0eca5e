"""A model's answers, metrics, cost and explanations."""
