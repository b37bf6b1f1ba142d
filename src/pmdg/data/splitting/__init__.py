"""Divides checked images into those to train, validate and test on."""
