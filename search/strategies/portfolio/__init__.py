"""The strategy of `run` for a sweep without a space of its own: the recipes, then the shared search."""
