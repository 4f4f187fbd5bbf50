"""Tonari beside other nearest-neighbour systems. docs/reference/performance.md has the method."""
