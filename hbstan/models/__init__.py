"""One module per model, on the skeleton in `base`."""
