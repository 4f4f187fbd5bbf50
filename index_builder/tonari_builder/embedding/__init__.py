"""`--embed`: from a model and a table of text to vectors, for builder.py."""
