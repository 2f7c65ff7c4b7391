"""Gradients, against differences and closed forms."""
