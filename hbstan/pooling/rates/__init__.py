"""Rates of groups that may be nested, and may have covariates and expected counts."""
