"""Other projects' converters, for networks that the graph can't hold."""
