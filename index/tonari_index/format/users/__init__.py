"""What a trained version holds for its users: their histories, and how to ask with one."""
