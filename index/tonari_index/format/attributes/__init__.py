"""Items' attributes, and the conditions on them."""
