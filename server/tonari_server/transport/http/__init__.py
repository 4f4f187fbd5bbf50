"""HTTP/1.1, by the Connect protocol's rules for unary calls."""
