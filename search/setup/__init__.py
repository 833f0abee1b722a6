"""Checks a sweep and a cluster before any trial starts."""
