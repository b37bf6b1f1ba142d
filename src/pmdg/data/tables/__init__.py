"""Listings with a row for each image: CSV, JSON Lines, split files, Parquet and WILDS metadata."""
