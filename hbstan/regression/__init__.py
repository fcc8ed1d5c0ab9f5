"""Models in which a design meets a likelihood."""
