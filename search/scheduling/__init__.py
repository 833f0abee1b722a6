"""What to try, what to stop and what becomes of each epoch. Imports no Ray."""
