"""The C kernel, and the one module that calls it."""
