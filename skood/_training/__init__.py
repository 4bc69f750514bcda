"""The one training loop, and the stages that estimators build from it."""
