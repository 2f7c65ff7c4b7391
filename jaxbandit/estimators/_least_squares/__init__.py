"""`gram`: least squares of low rank, from running second moments."""
