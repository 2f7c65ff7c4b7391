"""Pictures, as functions that take and return Matplotlib axes."""

from ._grid import across_grid
from ._heat_map import heat_map
from ._intervals import forest, over_time, zip_plot
from ._standardised import standardised

__all__ = ["across_grid", "forest", "heat_map", "over_time", "standardised", "zip_plot"]
