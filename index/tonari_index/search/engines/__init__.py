"""The inverted lists, whose codes are read by the kernel or through FAISS's own API."""
