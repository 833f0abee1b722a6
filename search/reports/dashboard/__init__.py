"""Serves the live page, TensorBoard and Optuna Dashboard."""
