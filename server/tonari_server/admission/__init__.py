"""Whether and when a call may run: access, limits and lanes."""
