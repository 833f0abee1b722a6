"""How a sweep runs and is read: Ray start-up, searcher, pruner, run folder, results and report."""
