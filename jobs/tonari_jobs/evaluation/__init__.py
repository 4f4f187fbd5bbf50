"""Pages judged by what their users went on to have."""
