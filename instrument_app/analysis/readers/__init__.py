"""Frames saved by other software, read in batches."""

from instrument_app.analysis.readers.opening import open_stack
from instrument_app.analysis.readers.stack import Stack

__all__ = ["Stack", "open_stack"]
