"""Draws, their diagnostics and their export to ArviZ."""
