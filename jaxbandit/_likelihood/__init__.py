"""The one likelihood fit of low rank, over NumPy's arrays or JAX's.

`newton` fills an `Expansion` from running sums, and `analyze` fills one from a log's rows.
"""
