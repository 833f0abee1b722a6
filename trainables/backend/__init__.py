"""Devices, precision and kernels."""
