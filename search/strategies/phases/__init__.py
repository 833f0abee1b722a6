"""The phases that both strategies have."""
