"""Linear algebra, the tangent space, running sums and random numbers."""
