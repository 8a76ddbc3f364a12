"""photoncat."""
