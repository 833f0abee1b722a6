"""Caches the output of a network's frozen layers."""
