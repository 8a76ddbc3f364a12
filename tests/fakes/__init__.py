"""Stand-ins for the lowest layer under each vendor library. Each can be backed by a twin."""
