"""`glm`: the likelihood fit, fed by a log's rows in NumPy."""
