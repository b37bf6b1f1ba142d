"""Data that a program gives as objects: pairs, torch and Hugging Face datasets, and data frames."""
