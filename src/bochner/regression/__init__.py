"""One cross-fitted regression on covariates, for `given=` and for the conditional test."""
