"""What is estimated from a log: the arms' matrices, and the values of policies."""
