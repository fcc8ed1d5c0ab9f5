"""The `hbstan` command."""
