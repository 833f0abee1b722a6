"""Looks for faults in a data set, through a backbone's features."""
