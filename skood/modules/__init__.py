"""Networks that an estimator sizes from the data, when it is given their class as `module`."""

from skood.modules._bag import BagOfWords
from skood.modules._networks import MLP, ConvNet

__all__ = ["MLP", "BagOfWords", "ConvNet"]

# Pickles name a class by its module, and must name public ones only.
MLP.__module__ = BagOfWords.__module__ = ConvNet.__module__ = __name__
