"""Ray: its start-up, and the parts that a Tuner is given."""
