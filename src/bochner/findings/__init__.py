"""What differs: the kinds of finding, their selection and folding, and diagnostics."""
