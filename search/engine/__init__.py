"""Hands tasks to workers and records their outcomes, as a strategy's phases ask. It imports no Ray."""
