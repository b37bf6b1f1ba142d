"""Finds near-duplicate images, without a network."""
