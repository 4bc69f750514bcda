"""Turn images and text into the features of a pretrained network."""

from skood.feature_extraction._frozen import FrozenFeatures

__all__ = ["FrozenFeatures"]

# Pickles name a class by its module, and must name public ones only.
FrozenFeatures.__module__ = __name__
