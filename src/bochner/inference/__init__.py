"""What all tests share: estimates, resampling and null distributions."""
