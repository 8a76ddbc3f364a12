"""A bench that stays connected while a person works at it, with no knowledge of any window."""
