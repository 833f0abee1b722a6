"""Reads the images of a split and serves them in augmented batches."""
