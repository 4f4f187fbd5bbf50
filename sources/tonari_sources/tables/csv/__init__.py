"""Tables in CSV: their layout, their cells, and the types of their columns."""
