"""Scores a trained model: on labelled data, under synthetic shifts, and on the ImageNet suite."""
