"""
Is this model cheating?
=======================

A digit's colour follows its label nine times in ten. The audit names the colour, and shows that a
plainly trained model (ERM) relies on it. Once it is confirmed, NURD trains a model to ignore it.
"""

import matplotlib.pyplot as plt

from skood import ERMClassifier, NURDClassifier
from skood.datasets import make_colored_digits
from skood.inspection import audit_shortcuts

digits = make_colored_digits(3000, random_state=0)
train, test = digits.train, digits.test
quick = {"max_epochs": 8, "random_state": 0}

# %%
# Find it
# -------
# The audit gets new rows in which the shortcut still holds, and nothing else about them.
erm = ERMClassifier(**quick).fit(train.X, train.y)
before = audit_shortcuts(test.X, test.y, estimator=erm)
print(before)
before.plot()
plt.show()

# %%
# Confirm it, and audit again
# ---------------------------
# The colour predicts the label as well as before, but it moves this model far less.
nurd = NURDClassifier(**quick).fit(train.X, train.y, nuisance=before.suspects[0])
after = audit_shortcuts(test.X, test.y, estimator=nurd)
after.plot()
plt.show()

# sphinx_gallery_start_ignore
assert before.suspects[0].name == "the main colour"
assert before.verdict == "relies"
assert after.verdict != "relies"
# sphinx_gallery_end_ignore
