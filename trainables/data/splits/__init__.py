"""Divides images into training, validation and test splits, and keeps related images together."""
