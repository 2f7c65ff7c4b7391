"""Fits, and the questions that are asked of them."""
