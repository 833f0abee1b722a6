"""Turns a trial into a model to ship."""
