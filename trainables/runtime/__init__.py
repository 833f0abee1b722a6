"""The Ray actor that runs a trial, and its ranks under DDP."""
