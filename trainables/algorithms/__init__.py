"""Composer algorithms. Each also works in a user's own Trainer, without Ray."""
