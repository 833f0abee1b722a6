"""Images and labels: finding them, splitting them, and serving them in batches."""
