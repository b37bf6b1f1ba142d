"""The transforms that need no weights, one file per method or family."""
