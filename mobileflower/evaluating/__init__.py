"""Scoring one model, or two side by side, on photos that they have not seen."""
