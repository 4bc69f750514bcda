"""Transformers that destroy what an input means and keep its shortcuts."""

from skood.corruptions.geometric import PatchRandomization, RandomResizedCrop, ROIMask
from skood.corruptions.photometric import FrequencyFilter, GaussianNoise, IntensityFilter
from skood.corruptions.tabular import FeatureMask, FeaturePermutation
from skood.corruptions.text import KeepWords, NGramRandomization, PremiseMask

__all__ = [
    "FeatureMask",
    "FeaturePermutation",
    "FrequencyFilter",
    "GaussianNoise",
    "IntensityFilter",
    "KeepWords",
    "NGramRandomization",
    "PatchRandomization",
    "PremiseMask",
    "ROIMask",
    "RandomResizedCrop",
]

# A pickle names a class by its module, and must still open after the files here have moved.
for _name in __all__:
    globals()[_name].__module__ = __name__
