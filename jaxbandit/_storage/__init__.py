"""Saved states, and the journal of a live experiment."""
