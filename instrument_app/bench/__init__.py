"""Configuration, connecting, safety and acquisition."""
