"""What all tests share: their input, the design of a study, null distributions and results."""
