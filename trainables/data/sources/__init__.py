"""Finds the images and labels in folders, tables, archives, shards and Datasets."""
