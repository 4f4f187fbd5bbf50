"""What a new build, or a rollback, takes over from the live index that it replaces."""
