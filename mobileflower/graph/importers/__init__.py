"""From other frameworks' networks to the graph."""
