"""The SPDC model, and a simulated twin of each device."""
