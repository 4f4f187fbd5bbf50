"""Score terms: what they read of the attributes, and its layout for the kernel."""
