"""The Ray actor of a trial, its ranks, and what passes between them and the driver."""
