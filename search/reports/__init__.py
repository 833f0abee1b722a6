"""Shows a sweep to its user: as text, as a page and as a live dashboard."""
