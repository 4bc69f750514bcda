"""Cross-risk minimisation (XRM). `method.py` says how the files fit together."""
