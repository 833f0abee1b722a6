"""Solves a kernel head, given the features of its images."""
