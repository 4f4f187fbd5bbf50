"""Live indexes: making an empty one, compacting one, and building onto one."""
