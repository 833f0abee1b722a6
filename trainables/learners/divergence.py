"""The error by which a learner reports a loss that is not finite."""


class Diverged(Exception):
    """The loss is not finite."""
