"""thawtune finds how to fine-tune an image classifier."""
