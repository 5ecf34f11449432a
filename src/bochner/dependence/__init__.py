"""Whether variables that were measured on the same rows are related."""
