"""A trained model and its scores, without Ray or Composer."""
