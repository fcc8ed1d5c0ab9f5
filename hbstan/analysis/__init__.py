"""Summaries, decisions, comparisons and checks, from arrays and tables."""
