"""One script for each figure. Each has `draw(results)`, which only draws."""
