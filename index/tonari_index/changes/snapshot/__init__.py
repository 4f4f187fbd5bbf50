"""What one call sees of a live index: its files, and the changes up to some position."""
