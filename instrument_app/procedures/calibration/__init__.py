"""The calibration steps, and the rules for reusing them."""
