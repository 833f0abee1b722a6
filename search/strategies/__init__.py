"""Decides what a sweep tries. `run` and `fit` are two strategies, and each is a list of phases."""
