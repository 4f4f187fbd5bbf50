"""Work on all the items that pass a filter, which needs no search."""
