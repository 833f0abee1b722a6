"""One trial's Composer Trainer."""
