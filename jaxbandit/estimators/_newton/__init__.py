"""`newton`: the likelihood's expansion, kept as running sums in a frame that follows the fit."""
