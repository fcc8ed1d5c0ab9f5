"""The mathematics of each Stan program: arrays in, draws out."""
