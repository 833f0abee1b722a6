"""The phases of a fit. `policy.py` lists them in order."""
