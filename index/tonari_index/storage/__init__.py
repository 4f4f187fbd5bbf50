"""Object storage: addresses, and the reads and writes that a bucket takes."""
