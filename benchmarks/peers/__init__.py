"""Tonari beside other nearest-neighbour systems. docs/benchmarks.md has the method."""
