"""Adapts a trained model to a new site, from that site's images."""
