"""Logged experiments: reading them, fitting them and valuing policies on them."""
