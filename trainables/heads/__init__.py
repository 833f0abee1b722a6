"""Kernel heads: ridge regression on a network's inner layers, solved in closed form."""
