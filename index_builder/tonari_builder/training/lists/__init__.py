"""Training the lists: their dimensions, centroids and codes, and their stop rule."""
