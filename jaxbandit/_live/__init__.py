"""A live service: the one part of the package with side effects of its own."""
