"""Questions put to a sweep."""
