"""Models in which each group's parameter comes from a shared conjugate population."""
