"""What a user can see of a stored thing, through the names that the manual gives."""

import html
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from matplotlib import pyplot
from matplotlib.collections import LineCollection
from matplotlib.text import Text

ATTRIBUTES = {
    "report": (
        "metric by_class confidence_level counts positives scores intervals average "
        "balanced_average worst_group worst_score"
    ),
    "audit": "is_available is_relied_on confounded words chance verdict rows_needed",
    "finding": (
        "accuracy is_available is_relied_on accuracy_by_class gap typical_rows contradicting_rows "
        "tracked_by n_rows sides verdict rows_needed name kind points_to shares is_tested examples "
        "words also"
    ),
    "comparison": (
        "metric baseline seeds verdict winners warnings group_scores group_intervals predictions"
    ),
    "group table": "",
    "metric table": "average_intervals threshold",
    "robust report": (
        "knowledge findings candidates method model criterion groups worst_group_gain "
        "accuracy_change notes advice code"
    ),
}
PRINTED = [kind for kind in ATTRIBUTES if kind != "finding"]


def observe(kind, thing, *inputs):
    """Return plain data by name. What the thing lacks is left out, as an old release's may."""
    if kind in ATTRIBUTES:
        return dict(_attributes(kind, thing)) | (_values_of(thing, *inputs) if inputs else {})
    if kind == "network":
        with torch.no_grad():
            return {"logits": thing(torch.tensor(inputs[0])).numpy()}
    if kind == "classifier":
        return {name: getattr(thing, name)(*inputs) for name in ("predict", "predict_proba")}
    if kind == "transformer":
        return {"transform": np.asarray(thing.transform(*inputs))}
    if kind == "callable":
        arguments, keywords = inputs
        return {"value": thing(*arguments, **keywords)}
    return {"data": _plain(thing)}


def _values_of(audit, X):
    """A dict holds a frame's columns or, by name, the bytes of files."""
    with tempfile.TemporaryDirectory() as folder:
        if isinstance(X, dict) and all(isinstance(each, bytes) for each in X.values()):
            for name, content in X.items():
                Path(folder, name).write_bytes(content)
            X = [Path(folder, name) for name in X]
        X = pd.DataFrame(X) if isinstance(X, dict) else X
        suspects = enumerate(audit.suspects)
        return {f"suspects {place} transform": each.transform(X) for place, each in suspects}


def _attributes(kind, result):
    for name in ATTRIBUTES[kind].split():
        if hasattr(result, name):
            value = getattr(result, name)
            yield name, _plain(value)
            if hasattr(value, "low"):
                yield f"{name} by name", (value.value, value.low, value.high)
    if hasattr(result, "to_dict"):
        yield from ((f"to_dict {name}", cells) for name, cells in result.to_dict().items())
    for path, part_kind, part in _parts(kind, result):
        yield from ((f"{path} {name}", value) for name, value in _attributes(part_kind, part))


def _parts(kind, result):
    if kind == "audit":
        for name in ("views", "columns"):
            for place, (key, finding) in enumerate(getattr(result, name, {}).items()):
                yield f"{name} {place} {key}", "finding", finding
        for place, suspect in enumerate(getattr(result, "suspects", ())):
            yield f"suspects {place}", "finding", suspect
    if kind == "metric table":
        yield from ((f"by_metric {name}", "report", e) for name, e in result.by_metric.items())
    if kind == "comparison":
        if hasattr(result, "by_group"):
            yield "by_group", "group table", result.by_group
        if len(by_metric := getattr(result, "by_metric", {})) > 1:
            yield from ((f"by_metric {name}", kind, each) for name, each in by_metric.items())


def _plain(value):
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return value


def figures_in(value):
    """Yield the fractions in plain data, but for round ones, which any axis may show."""
    if isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from figures_in(each)
    elif isinstance(value, float) and abs(value - round(value * 20, 0) / 20) > 1e-6:
        yield value


def written_in(text):
    """Return each fraction that `text` spells, with the most that its rounding can hide."""
    found = []
    for digits, decimals, percent in re.findall(r"(\d+(?:\.(\d+))?)(%?)", text):
        value, error = float(digits), 0.5 * 10.0 ** -len(decimals)
        if len(decimals) >= 2 and not percent:
            found.append((value, error))
        elif decimals or percent:  # Percentages, and points.
            found.append((value / 100, error / 100))
    return found


def drawn_in(plot):
    """Return each coordinate and each written fraction of a figure, or of one axes' figure."""
    figure = plot.figure
    points = [line.get_xydata() for ax in figure.axes for line in ax.lines]
    for marks in (each for ax in figure.axes for each in ax.collections):
        is_lines = isinstance(marks, LineCollection)
        points += marks.get_segments() if is_lines else [marks.get_offsets()]
    text = " ".join(each.get_text() for each in figure.findobj(Text))
    pyplot.close(figure)
    values = np.concatenate([np.ravel(each) for each in points])
    return [(abs(value) / unit, 0) for value in values for unit in (1, 100)] + written_in(text)


def displays_of(result):
    """Return the fractions that each way of showing a result shows."""
    displays = {"str": written_in(str(result)), "plot": drawn_in(result.plot())}
    if hasattr(result, "_repr_html_"):
        displays["html"] = written_in(html.unescape(re.sub("<[^>]*>", " ", result._repr_html_())))
    return displays


def is_shown(figure, display, slack=0):
    return any(abs(abs(figure) - value) <= error + slack + 1e-9 for value, error in display)
