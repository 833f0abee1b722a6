"""The commands that examine data and settings without running a sweep: plan, profile and audit."""
