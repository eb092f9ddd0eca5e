"""Class names: reading them, matching them and writing them out."""
