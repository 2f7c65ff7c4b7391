"""The studies behind the figures in `paper_figs`.

Each module has `Settings`, whose defaults are the full size, a `QUICK` one, and `run(settings)`,
which gives rows of results. `results.Results` stores them.
"""
