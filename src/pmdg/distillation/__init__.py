"""Teaches a small network, the student, what a finished run knows."""
