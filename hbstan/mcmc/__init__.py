"""Draws, their diagnostics, the record of a fit, and its export to ArviZ."""
