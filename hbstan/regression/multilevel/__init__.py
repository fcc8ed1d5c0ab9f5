"""Multilevel regression from a formula, for any outcome."""
