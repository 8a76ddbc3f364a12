"""Real spatial light modulators."""
