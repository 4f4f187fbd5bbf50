"""How many files a worker may have open. Each connection is one."""

import resource
from contextlib import suppress

WANTED = 1 << 17
# Each of two ports has this share. The rest is for shards, indexes and key sets.
SHARE_OF_A_PORT, SHARE_OF_SHARDS = 0.3, 0.3


def allow_more_files() -> int:
    """Returns the limit. The usual soft one, 1,024, is only for programs that use select()."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if not 0 <= soft < WANTED:
        return WANTED
    with suppress(ValueError, OSError):
        wanted = min(WANTED, hard) if hard >= 0 else WANTED
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]
