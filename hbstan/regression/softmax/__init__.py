"""Softmax regression: its mode, curvature and whitened posterior."""
