"""Transformers that destroy what an input means and keep its shortcuts."""

from skood.corruptions.image import PatchRandomization, ROIMask

__all__ = ["PatchRandomization", "ROIMask"]

# A pickle names a class by its module, and must still open after the files here have moved.
for _name in __all__:
    globals()[_name].__module__ = __name__
