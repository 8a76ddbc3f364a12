"""Runs and calibrations on disk."""
