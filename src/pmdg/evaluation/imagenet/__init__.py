"""ImageNet's validation set and its shifted variants."""
