"""Decides which trials start, stop and are retried. It imports no Ray."""
