"""Readers that turn each kind of label file into a `Table`."""
