"""Feature maps, and the summaries of data that they give."""
