"""Solves a classifier or a kernel head on a frozen network's features. It needs no Composer."""
