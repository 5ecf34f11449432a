"""Comparing like with like: the other columns, among rows that are alike in some covariates."""
