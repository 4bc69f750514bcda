"""Time skood beside other ways to do the same work, and print the ratios beside their targets.

"A / B" is A's time divided by B's. Unless a part's docstring in timing/ says otherwise, both sides
have the same network, data and number of steps. The whole takes about an hour.

Run it on an idle machine. SKOOD_DATA must hold MultiNLI for "interfaces", SNLI for "pretrained",
and CelebA for "frozen" and "exact". "peer" needs SPUCO_PYTHON to name the Python of an environment
that has SpuCo, and "gpu" a GPU.
"""

import argparse
import json
import warnings
from importlib import import_module

import numpy as np
from runner import RESULTS
from timing.ratios import Skipped

PARTS = [
    "interfaces",
    "evaluation",
    "loops",
    "pretrained",
    "frozen",
    "exact",
    "methods",
    "updates",
    "peer",
    "corruptions",
    "scale",
    "importing",
    "gpu",
]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default, all")
    parts = parser.parse_args().parts or PARTS
    if unknown := set(parts) - set(PARTS):
        parser.error(f"{unknown.pop()!r} is not one of {', '.join(PARTS)}")
    warnings.filterwarnings("ignore", r"\w+Classifier ")  # The fits are cut short.
    RESULTS.mkdir(exist_ok=True)
    print("| Work | Median | Quartiles | Target |\n| --- | --- | --- | --- |")
    for part in parts:
        rows = []
        try:
            for name, ratios, target in import_module(f"timing.{part}").measure():
                rows.append({"name": name, "ratios": ratios, "target": target})
                (RESULTS / f"speed-{part}.json").write_text(json.dumps(rows))
                low, median, high = np.percentile(ratios, [25, 50, 75])
                extent = f"{low:.2f} to {high:.2f}" if len(ratios) > 1 else ""
                verdict = "" if target is None else f"{target:g}"
                verdict += ", missed" if verdict and median > target else ""
                print(
                    f"| {name} | {median:.{2 + 2 * (median < 0.01)}f} | {extent} | {verdict} |",
                    flush=True,
                )
        except Skipped as reason:
            print(f"| {part}: not run, as {reason} | | | |", flush=True)
