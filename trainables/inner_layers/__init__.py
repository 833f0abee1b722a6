"""What a model computes from a network's inner layers: a kernel head, and the check for unknown images."""
