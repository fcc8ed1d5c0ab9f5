"""The saved format, and the reader of the format before it."""
