"""
What each corruption keeps
==========================

A good corruption leaves you unable to name the subject, and still shows the shortcut. The two
photographs come with scikit-learn. They are by danielbuechele and vultilion on Flickr, under
CC BY 2.0.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_sample_images

from skood.corruptions import (
    FrequencyFilter,
    GaussianNoise,
    IntensityFilter,
    NGramRandomization,
    PatchRandomization,
    PremiseMask,
    RandomResizedCrop,
    ROIMask,
)
from skood.inspection import plot_corruptions

# %%
# Images
# ------
# Shuffled patches keep the colours, the mask keeps the border, the frequency filter keeps the fine
# texture, and the intensity filter keeps the dark parts, which here give the temple away. The noise
# and the crop are baselines, and often leave the subject in view.
temple, flower = load_sample_images().images
images = [temple[:384:3, 20:404:3], flower[30:414:3, 120:504:3]]
corruptions = [
    PatchRandomization(),
    ROIMask(),
    FrequencyFilter(),
    IntensityFilter(),
    GaussianNoise(),
    RandomResizedCrop(),
]
plot_corruptions(images, corruptions, y=["temple", "flower"], random_state=0)
plt.show()

# %%
# Text
# ----
# Both corruptions keep the negation, and lose what the pair says.
pairs = [("A woman is reading a letter in the garden.", "The woman is not reading anything.")]
for corruption in (NGramRandomization(1, random_state=0), PremiseMask()):
    print(corruption.transform(pairs))
