"""A trained network and its preprocessing, as a torch module that needs nothing of skood.

The steps are plain functions of tensors, which `tracing.Recorder` runs once and records.
"""
