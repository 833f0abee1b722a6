"""Loads, runs and evaluates a trained model, without Ray or Composer."""
