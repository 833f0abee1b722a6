"""The strategy of `fit`: probes, recipes, a search and a refit, within a time budget."""
