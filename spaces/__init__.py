"""What may be tried: configs, search spaces and plans. Imports no torch, Ray or Composer."""
