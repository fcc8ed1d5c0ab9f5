"""Linear regression over nested groups, with the Gaussian effects integrated out."""
