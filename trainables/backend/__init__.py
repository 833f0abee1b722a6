"""Chooses the device and the precision, and holds the faster kernels."""
