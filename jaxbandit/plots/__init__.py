"""Pictures, as functions that take and return Matplotlib axes."""

from ._standardised import standardised

__all__ = ["standardised"]
