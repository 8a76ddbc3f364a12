"""The ways of training a condition on the bench."""
