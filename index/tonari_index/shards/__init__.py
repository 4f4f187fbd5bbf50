"""An index in several shards: who owns a key, the fan-out and the merge."""
