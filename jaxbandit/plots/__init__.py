"""Pictures, as functions that take and return Matplotlib axes."""

from ._heat_map import heat_map
from ._standardised import standardised

__all__ = ["heat_map", "standardised"]
