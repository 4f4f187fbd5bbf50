"""Whether and when a call may run: access, limits, lanes and deadlines."""
