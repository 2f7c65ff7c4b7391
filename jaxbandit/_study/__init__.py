"""Monte Carlo studies: the engine, its results and the folders that keep them."""
