"""How often intervals cover, tests reject and checks warn."""
