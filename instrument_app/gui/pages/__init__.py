"""A page for each part of the day's work."""
