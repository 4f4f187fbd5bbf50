"""Real servers, clusters and model files, which both the tests and the benchmarks set up."""
