"""The scikit-learn shell around the stages of a fit. Begin with base.py."""
