"""Estimators that predict one label for a bag of rows."""
