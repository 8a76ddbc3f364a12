"""Real light sources."""
