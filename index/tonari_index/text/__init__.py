"""Text as users type it: its words, and its vector."""
