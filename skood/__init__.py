"""Classifiers that keep working when a shortcut in the training data stops holding."""
