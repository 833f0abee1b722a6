"""The strategy of `run`: the recipes, then a search of the user's space."""
