"""Writing one new segment from a snapshot, and trying it."""
