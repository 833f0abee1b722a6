"""Starts or joins Ray, and spreads passes over images across a cluster. Ray is imported on first use."""
