"""Time Tonari beside other systems. docs/reference/performance.md has the method."""
