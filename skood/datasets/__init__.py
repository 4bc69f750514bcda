"""Data sets with a planted shortcut: ``make_*`` works offline, ``fetch_*`` downloads."""

from skood.datasets._digits import make_colored_digits
from skood.datasets._mnist import fetch_colored_mnist

__all__ = ["fetch_colored_mnist", "make_colored_digits"]
