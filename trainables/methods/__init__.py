"""The two ways to train a trial. Each has its own learner and its own cost."""
