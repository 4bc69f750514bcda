"""Does any method beat ERM on two well-known tables?

Run `SKOOD_DATA=folder python examples/tables.py [picture.png] [--quick]`. `--quick` tries the
script with one seed and one epoch. It needs pandas and matplotlib, and these files from
the UCI Machine Learning Repository, as they are or gzipped:

    folder/heart_disease/processed.{cleveland,hungarian,switzerland,va}.data
    folder/adult/adult.data

Heart Disease is by Janosi, Steinbrunn, Pfisterer and Detrano (1988), and Adult by Becker and Kohavi
(1996).
"""

import argparse
import os
import sys
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import LeaveOneGroupOut

from skood import BLOODClassifier, ERMClassifier, GroupDROClassifier, NURDClassifier
from skood.model_selection import compare

HOSPITALS = ["cleveland", "hungarian", "switzerland", "va"]
HEART_COLUMNS = "age sex cp trestbps chol fbs restecg thalach exang oldpeak slope ca thal num"
ADULT_COLUMNS = (
    "age workclass fnlwgt education education-num marital-status occupation relationship race sex "
    "capital-gain capital-loss hours-per-week native-country income"
)


def read(name: str, columns: str) -> pd.DataFrame:
    if "SKOOD_DATA" not in os.environ:
        sys.exit("Set SKOOD_DATA to the folder that holds heart_disease/ and adult/.")
    path = Path(os.environ["SKOOD_DATA"], name)
    if not path.exists() and (gzipped := Path(f"{path}.gz")).exists():
        path = gzipped
    return pd.read_csv(path, names=columns.split(), na_values="?", skipinitialspace=True)


def methods(**budget: int) -> list:
    """Give every method the same network and budget."""
    return [
        ERMClassifier(**budget),
        GroupDROClassifier(**budget),
        BLOODClassifier(**budget),
        # The nuisance is one category, so a linear model can learn all that it says of the label.
        NURDClassifier(biased_estimator=LogisticRegression(), **budget),
    ]


def heart_disease(quick: bool):
    """Test on each hospital in turn, after training on the other three."""
    X = pd.concat(
        read(f"heart_disease/processed.{name}.data", HEART_COLUMNS).assign(hospital=name)
        for name in HOSPITALS
    )
    hospital, y = X.pop("hospital"), X.pop("num") > 0
    # All of Switzerland's records, and some of the VA's, write an unmeasured value as 0.
    X["chol"] = X["chol"].mask(X["chol"] == 0)
    X = X.astype(dict.fromkeys(["cp", "restecg", "slope", "thal"], "category"))
    estimators = methods(max_epochs=1 if quick else 15)
    labels = {"groups": hospital, "nuisance": hospital}
    return compare(estimators, X, y, cv=LeaveOneGroupOut(), seeds=1 if quick else 3, **labels)


def adult(quick: bool):
    """Score women and men, with high and with low incomes, apart."""
    X = read("adult/adult.data", ADULT_COLUMNS).sample(300 if quick else 6000, random_state=0)
    # fnlwgt is the census's sampling weight, and education-num repeats education.
    y, X = X["income"], X.drop(columns=["income", "fnlwgt", "education"])
    estimators = methods(max_epochs=1 if quick else 8)
    labels = {"groups": X["sex"], "nuisance": X["sex"]}
    return compare(estimators, X, y, cv=3, seeds=1 if quick else 3, **labels)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("picture", nargs="?", default="tables.png")
    parser.add_argument("--quick", action="store_true")
    arguments = parser.parse_args()
    figure = Figure(figsize=(8, 7), layout="constrained")
    tasks = {"Heart disease, leaving one hospital out": heart_disease, "Adult": adult}
    for panel, (title, task) in zip(figure.subfigures(2), tasks.items(), strict=True):
        result = task(arguments.quick)
        by_group = pd.DataFrame(result.group_scores).round(3)
        print(title, result, by_group, sep="\n\n", end="\n\n", flush=True)
        panel.suptitle(title, weight="bold")
        result.plot(panel.subplots())
    figure.savefig(arguments.picture, dpi=120)
