"""`glm`: a generalised linear model of low rank, fitted to a log's rows in NumPy.

Nothing here is larger than the square of an arm's k = r (d1 + d2 - r) parameters.
"""
