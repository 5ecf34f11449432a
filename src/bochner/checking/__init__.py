"""`bochner check`: tables that pass or fail, against references that are kept for them."""
