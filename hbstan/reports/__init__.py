"""Plots and the HTML page, from tables."""
