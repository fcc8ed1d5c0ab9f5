"""Check columns, encode labels and features, and count."""
