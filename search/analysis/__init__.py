"""Answers questions about a sweep from its run folder."""
