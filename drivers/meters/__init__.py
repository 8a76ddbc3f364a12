"""Real power meters."""
