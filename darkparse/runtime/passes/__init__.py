"""Graph-to-graph rewrites that give the same answers sooner. Each returns a new graph, and changes no array."""
