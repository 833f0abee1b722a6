"""What the driver sends to a worker, and what the worker sends back."""
