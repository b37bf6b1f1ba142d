"""Reads folders and archives: which images they hold, and in which domains, classes and splits."""
