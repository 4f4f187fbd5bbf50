"""What an index directory stores, and how each file is read."""
