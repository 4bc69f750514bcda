"""Data sets with a shortcut.

``make_*`` works offline, ``fetch_*`` downloads, and ``load_*`` reads files that you obtained.
"""

from skood.datasets._cardiomegaly import load_cardiomegaly
from skood.datasets._digits import fetch_colored_mnist, fetch_colorful_mnist, make_colored_digits
from skood.datasets._nli import fetch_anli, fetch_cad, fetch_hans, fetch_multinli, load_nli
from skood.datasets._nuisances import has_negation, word_overlap
from skood.datasets._pasted import make_pasted_images
from skood.datasets._photos import fetch_camelyon17, fetch_fmow, fetch_waterbirds, load_celeba

__all__ = [
    "fetch_anli",
    "fetch_cad",
    "fetch_camelyon17",
    "fetch_colored_mnist",
    "fetch_colorful_mnist",
    "fetch_fmow",
    "fetch_hans",
    "fetch_multinli",
    "fetch_waterbirds",
    "has_negation",
    "load_cardiomegaly",
    "load_celeba",
    "load_nli",
    "make_colored_digits",
    "make_pasted_images",
    "word_overlap",
]
