"""What keeps the page live, with TensorBoard and Optuna Dashboard beside it."""
