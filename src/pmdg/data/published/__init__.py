"""The published datasets that pmdg knows by name, and their downloads."""
