"""Read the files that people really have, and write results."""
