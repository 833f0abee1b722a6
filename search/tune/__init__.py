"""Starts Ray, and runs the coordinator's tasks as Ray Tune trials."""
