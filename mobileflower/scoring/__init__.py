"""Metrics, the parity gate and explanations."""
