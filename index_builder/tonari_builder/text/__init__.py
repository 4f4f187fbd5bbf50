"""What a build makes of the items' texts."""
