"""Writes a model as a file that runs without pmdg, and verifies it before renaming it into place."""
