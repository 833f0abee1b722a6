"""The two ways to train a trial: gradient descent in Composer, and a linear probe."""
