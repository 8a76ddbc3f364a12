"""Fitting the SPDC model, and the SLM and objects within it, to measured clicks."""
