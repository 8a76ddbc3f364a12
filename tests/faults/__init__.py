"""Seeded trials that break a job at a random moment, judge what is left, and resume it."""
