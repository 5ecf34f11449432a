"""Many groups against one control, all at once."""
