"""Tonari beside other nearest-neighbour systems. docs/reference/benchmarks.md has the method."""
