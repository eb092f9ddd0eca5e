"""Giving a trained model its "none of these", and scores that mean what they say."""
