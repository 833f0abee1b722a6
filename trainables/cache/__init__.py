"""Work that is done once for each node or worker."""
