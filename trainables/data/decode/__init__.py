"""Decodes one image file or array into RGB pixels of a given size."""
