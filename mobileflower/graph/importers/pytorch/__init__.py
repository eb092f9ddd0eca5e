"""From a PyTorch module to the graph."""
