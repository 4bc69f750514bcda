"""
From a raw table to a model that a reviewer can check
=====================================================

Will a patient with diabetes be readmitted? This example compares two models at each source of
admission, with intervals that allow for patients who come more than once. It then calibrates one,
sets its threshold and exports it.

The data is "Diabetes 130-US hospitals" (Strack and others, 2014), from the UCI Machine Learning
Repository. Save its ``diabetic_data.csv`` in a folder named ``diabetes130``, and set ``SKOOD_DATA``
to the folder above that one. The data does not name the hospitals, so the source of admission
stands in for the site.
"""

import os
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, GroupShuffleSplit

import skood
from skood.metrics import sensitivity_at_specificity
from skood.model_selection import compare

folder = Path(os.environ["SKOOD_DATA"], "diabetes130")
path = next(folder.glob("*data.csv*"), folder / "diabetic_data.csv")  # It may be compressed.
X = pd.read_csv(path, na_values="?", keep_default_na=False, low_memory=False)
X = X.rename(columns={"patient_nbr": "patient"})
X = X.drop(columns=["encounter_id", "label"], errors="ignore")  # Copies of the file differ.
X = X[X.patient % 4 == 0]  # A quarter of the patients, to keep this example short.
X = X.astype({"admission_type_id": "category", "discharge_disposition_id": "category"})

y, patient = X.pop("readmitted") != "NO", X.pop("patient")
sources = {1: "physician", 4: "other hospital", 7: "emergency room", 17: "not recorded"}
site = X.pop("admission_source_id").map(sources).fillna("other")

# %%
# Each site, with intervals by patient
# ------------------------------------
# Plain training, known as empirical risk minimisation (ERM), stands against GroupDRO, which trains
# for the worst site. Both metrics come from one set of fits, and no patient is on both sides of a
# fold. For a paper, keep the default five folds and three seeds.
models = {"ERM": skood.ERMClassifier(), "GroupDRO": skood.GroupDROClassifier()}
metrics = ["roc_auc", sensitivity_at_specificity]  # Its default is 90% specificity.
result = compare(models, X, y, groups=site, split_groups=patient, metric=metrics, cv=2, seeds=1)
result.by_group  # noqa: B018

# %%
print(result.verdict)
result.by_group.plot()
plt.show()

# %%
# A calibrated model, with its threshold
# --------------------------------------
# Nothing beat ERM, so that is the model to keep. Patients whom it has not seen calibrate it. They
# also set its threshold, which nine in ten of the stays without a readmission fall below.
train, held = next(GroupShuffleSplit(1, test_size=0.3, random_state=0).split(X, y, patient))
model = skood.ERMClassifier(random_state=0)
model.fit(X.iloc[train], y.iloc[train], split_groups=patient.iloc[train])
X_held, y_held = X.iloc[held], y.iloc[held]
calibrated = CalibratedClassifierCV(FrozenEstimator(model)).fit(X_held, y_held)
threshold = np.quantile(calibrated.predict_proba(X_held[~y_held])[:, 1], 0.9)
exported = skood.export(FixedThresholdClassifier(calibrated, threshold=threshold))

# %%
# The exported model is a torch module that needs nothing of skood, and converts to ONNX. It takes
# each category as its position in a list, and returns the risks and the decisions. These rows set
# the threshold, so they show how to call the module, and are no test of it.
codes = {k: pd.Index(known).get_indexer(X_held[k]) for k, known in exported.categories.items()}
numbers = X_held.assign(**codes).where(X_held.notna()).to_numpy(dtype=float)
risks, decisions = exported(torch.tensor(numbers))
print(f"It flags {decisions.double().mean():.1%} of stays, at a risk of {threshold:.1%} or more.")

# sphinx_gallery_start_ignore
assert not result.winners
assert np.allclose(risks.detach(), calibrated.predict_proba(X_held), atol=1e-5)
assert abs(decisions[~y_held.to_numpy()].double().mean() - 0.1) < 0.005
assert all(low > 0.5 for low, _ in result.group_intervals["ERM"].values())
# sphinx_gallery_end_ignore
