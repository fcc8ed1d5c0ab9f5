"""Read files, encode labels and count."""
