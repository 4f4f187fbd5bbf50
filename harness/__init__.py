"""The tests and the benchmarks both set up real servers, clusters and model files with this."""
