"""Builds networks, finds their layers and cuts them at block boundaries."""
