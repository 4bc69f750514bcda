"""The biased model, which is shown the shortcut and not the real signal."""
