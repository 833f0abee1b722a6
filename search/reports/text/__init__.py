"""Formats results and predictions as text."""
