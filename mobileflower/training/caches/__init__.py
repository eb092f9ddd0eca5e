"""What training computes once and keeps on disk."""
