"""What instruments do to one signal: offsets, gains, noise and coarse readings."""
