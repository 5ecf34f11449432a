"""Statistics, tests and distances of two samples."""
