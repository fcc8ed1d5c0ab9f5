"""Rows of categorical features, reduced to tables of counts."""
