"""The verdict on two data sets, and where they differ."""
