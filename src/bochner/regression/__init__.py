"""Ridge regression with held-out folds, and the cross-fitted regression on covariates."""
