"""Fine-tunes a network by gradient descent, in Composer."""
