"""
Is this model cheating?
=======================

A digit's colour follows its label nine times in ten. The audit finds that out, and shows that a
plainly trained model (ERM) leans on the colour. A model trained to ignore it (NURD) does not.
"""

import matplotlib.pyplot as plt

from skood import ERMClassifier, NURDClassifier
from skood.corruptions import PatchRandomization
from skood.datasets import make_colored_digits
from skood.inspection import audit_shortcuts

digits = make_colored_digits(3000, random_state=0)
train, test = digits.train, digits.test
shuffle = PatchRandomization(1)
short = {"cv": 2, "biased_max_epochs": 2}  # Enough to learn a colour.


def audit(model):
    """Fit `model`, and audit it on new rows in which the shortcut still holds."""
    model.set_params(max_epochs=8, random_state=0).fit(train.X, train.y)
    metadata = {"colour": test.color}
    return audit_shortcuts(test.X, test.y, shuffle, estimator=model, metadata=metadata, **short)


# %%
# ERM
# ---
# The model's errors follow the colour. Shuffled pixels still predict the label, so the audit would
# have found the shortcut without that column too. The pictures show what it is.
erm = audit(ERMClassifier())
print(erm)
erm.plot()
plt.show()

# %%
# NURD
# ----
# The shortcut is as available as before, but this model does about as well without it.
nurd = audit(NURDClassifier(biased_transform=shuffle, **short))
nurd.plot()
plt.show()

# sphinx_gallery_start_ignore
assert erm.is_available
assert erm.is_relied_on
assert erm.columns["colour"].is_relied_on
assert not nurd.is_relied_on
# sphinx_gallery_end_ignore
