"""The approximate search over FAISS's lists."""
