"""Texts and pairs of texts, and their tokens."""
